"""Columns by their names: finding one however it is spelt, and what a name says of its content."""

import re
from collections.abc import Iterable
from functools import lru_cache

from bfgrn.messages import BfgrnError, listed

_NUMBERED = r"(ids?|no|nr|num|number|index|name|code|label|key|uuid|accession)?"
# What cells are taken from, as `plain_name` spells it.
_SOURCE = (
    r"donor|patient|subject|individual|participant|person|volunteer|animal|mouse|monkey|embryo|litter|sample"
    r"|specimen|biopsy|organoid|replicate|library|batch"
)
_SAMPLE = re.compile(
    r"(orig|original|bio|biological|technical|source|seq|sequencing|10x|hca|geo|study)?"
    rf"({_SOURCE}|rat|fish|cage|plate|lane|channel|experiment|series|hto){_NUMBERED}"
    r"|origident|ind|indiv|pid|rep|gsm|(hash|proj|case|tumou?r|pt|pat|subj|run)(id|no|number)"
)
# Tools that tell pooled donors apart call them clusters or genotypes.
_MAY_BE_SAMPLE = re.compile(rf"{_SOURCE}|genotype|souporcell|vireo|demux|freemux|hashtag|hto")
_CLUSTERS = re.compile(
    r"leiden|louvain|cluster|clust\d*$|snnres|res\d|kmeans|phenograph|metacell|seacell|celltype|subtype|subclass"
    r"|subset|annot|label|types?$|clonotype|fine|level\d|population|ontology|lineage|cellstate|cellclass"
    r"|pred(icted|ictions?|$)|azimuth|singler|celltypist|scanvi|majorityvoting|^(active|seurat|old)?idents?$"
)
# Short names such as T, h and run are genes too.
_BOOKKEEPING = re.compile(
    r"(well|cluster|group|condition|treatment|label|class|celltype|cellline|cell|row|index|passage|stage"
    r"|timepoint|pseudotime|dose|split|fold)(id|no|nr|num|number|index)?|id|sex|age|date|year|days?|hours?"
    r"|minutes?|weeks?|time(s|secs?|mins?|minutes|h|hrs?|hours|d|days?)?"
    r"|leiden|louvain|seuratclusters|n(counts?|genes?|features?|umis?)(rna|bycounts)?|total(counts|umis?)"
    r"|percent\w*|pct(counts\w*|mt|mito|ribo)|sizefactors?|(umap|tsne)\d|bfgrn\w+"
)
_UNIT = re.compile(r"[(\[].*[)\]]$")
_ALSO_GENES = ("ind", "fish")  # in the fly


@lru_cache(1 << 17)  # each key is looked for among all of a table's genes
def plain_name(name: object) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\s_.\-#]+", "", str(name)).casefold()


# A spreadsheet runs a cell that starts like this, unless it is a plain number or a lone sign.
_FORMULA = re.compile(r"(?![+-](\d+\.?\d*([eE][+-]?\d+)?|inf)?\Z)(\s*[=+\-@]|[\t\r])")


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column called `name`: exactly, or else but for case, spaces and a unit, as in `Time (h)`."""
    columns = list(columns)
    wanted = plain_name(name)
    found = (
        [column for column in columns if column == name]
        or [column for column in columns if plain_name(column) == wanted]
        or [column for column in columns if plain_name(_UNIT.sub("", column)) == wanted]
    )
    if len(found) > 1:
        raise BfgrnError(f"Several columns could be '{name}': {listed(found)}. Rename all but one.")
    return found[0] if found else None


def first_column(names: Iterable[str], columns: Iterable[str]) -> str | None:
    """The column that goes by the earliest of `names`."""
    by_name = {plain_name(column): column for column in sorted(columns)}
    return next((by_name[name] for name in map(plain_name, names) if name in by_name), None)


def names_samples(name: str) -> bool:
    return bool(_SAMPLE.fullmatch(plain_name(name)))


def names_clusters(name: str) -> bool:
    return bool(_CLUSTERS.search(plain := plain_name(name))) and not _MAY_BE_SAMPLE.search(plain)


def names_time(name: str) -> bool:
    return bool(re.fullmatch(r"t|tp|age|stage|date|.*(time|hour|day|minute|week).*", plain_name(name)))


def is_bookkeeping(name: str) -> bool:
    """Whether a column of numbers is something other than a gene, going by its name."""
    plain = plain_name(name)
    return bool(_BOOKKEEPING.fullmatch(plain) or _SAMPLE.fullmatch(plain)) and plain not in _ALSO_GENES


def guarded(cell: object) -> object:
    """Text that a spreadsheet would run as a formula, behind an apostrophe; anything else as it is."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(text: str) -> str:
    """The text that `guarded` was given, so that a table written here reads back the same."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text
