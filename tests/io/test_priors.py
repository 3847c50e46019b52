import csv
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from bfgrn.io.edges import read_edges
from bfgrn.io.priors import Prior, read_pathways, read_prior
from bfgrn.messages import BfgrnError
from bfgrn.settings import PriorSettings, plain

GENES = ["MYC", "TERT", "NKX2-1", "TP53"]
EDGES = [["MYC", "TERT", 1], ["TP53", "MYC", -1], ["NKX2-1", "NKX2-1", 0]]
FORMS = {
    "header.csv": "source,target,weight\nMYC,TERT,1\nTP53,MYC,-1\nNKX2-1,NKX2-1,\n",
    "reordered.csv": "My network\n\nTarget;TF;MoR\nTERT;MYC;0,5\nMYC;TP53;-0,5\nNKX2-1;NKX2-1;0\n",
    "words.tsv": "MYC\tTERT\tActivation\t1;2\r\nTP53\tMYC\tRepression\t3\r\nNKX2-1\tNKX2-1\tUnknown\t4\r\n",
    "middle.txt": "MYC 1 TERT\nTP53  -1 MYC\nNKX2-1 0 NKX2-1\n",
    "symbols.csv": "Gene1,Gene2,Type\nMYC,TERT,+\nTP53,MYC,-\nNKX2-1,NKX2-1,?\n",
    "own_header.csv": "a,b,sign\nMYC,TERT,+1\nTP53,MYC,-1\nNKX2-1,NKX2-1,0\n",
    "odd_header.csv": "x,y,z\nMYC,TERT,1\nTP53,MYC,-1\nNKX2-1,NKX2-1,0\n",
    "odd_column.csv": "TF,target,what it does\nMYC,TERT,induces\nTP53,MYC,inhibits\nNKX2-1,NKX2-1,\n",
    "arrows.txt": "MYC -> TERT\nTP53 -| MYC\nNKX2-1 ? NKX2-1\nTP53 -| MYC\n",
    "titled.csv": "Network 2, curated\nMYC,TERT,up\nTP53,MYC,down\nNKX2-1,NKX2-1,\n",
    "repeats.csv": "MYC,TERT,?\nMYC,TERT,+\nTP53,MYC,-\nTP53,MYC,-\nNKX2-1,NKX2-1,+\nNKX2-1,NKX2-1,-\n",
    "network.sif": "MYC\tactivates\tTERT\nLONE\nTP53\tinhibits\tMYC\nNKX2-1\tpd\tNKX2-1\n",
    "omnipath.csv": "source,target,source_genesymbol,target_genesymbol,is_stimulation,is_inhibition\n"
    "P1,P2,MYC,TERT,True,False\nP3,P1,TP53,MYC,False,True\nP4,P4,NKX2-1,NKX2-1,False,False\n",
}


@pytest.fixture
def file(tmp_path):
    def write(text, name="prior.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_edges(file, name):
    path = file(FORMS[name], name)
    assert read_edges(path).to_numpy().tolist() == EDGES
    prior = read_prior(PriorSettings(grn=path, ppi=path), [gene.title() for gene in GENES])
    assert prior.grn.tolist() == [[0, 2, 3], [1, 2, 0]]
    assert prior.grn_signs.tolist() == [1, 0, -1]
    assert prior.ppi.tolist() == [[0, 0, 1, 3], [1, 3, 0, 0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A,B\nB,C\n", [["A", "B", 0], ["B", "C", 0]]),
        ("A,B,1\nB,A,0\n", [["A", "B", 0]]),  # a gold standard lists the absent edges too
        ("source,target,weight\nA,B,0.9\nB,A,0.2\n", [["A", "B", 0], ["B", "A", 0]]),
        ("A,1,B,C\nB,-1,A,ND\n", [["A", "B", 1], ["A", "C", 1], ["B", "A", -1]]),
        ("A,1,B,curated\nB,-1,A,curated\n", [["A", "B", 1], ["B", "A", -1]]),
        ("7157,1,1\n4609,7015,-1\n", [["7157", "1", 1], ["4609", "7015", -1]]),
        ("A,B,1,0.5\nB,A,-1,0.7\n", [["A", "B", 1], ["B", "A", -1]]),
    ],
)
def test_columns_without_names_and_numbers_that_are_not_signs(file, text, expected):
    assert read_edges(file(text)).to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("is a matrix", ",MYC,TERT\nMYC,0,1\nTERT,1,0\n"),
        ("Row 3 .* lacks a source", "source,target\nMYC,TERT\n,TP53\n"),
        ("Row 3 .* has the sign", "source,target,sign\nMYC,TERT,1\nTP53,MYC,(1)\n"),
        ("one column of genes", "target,weight\nTERT,1\nMYC,-1\n"),
        ("more cells than the header", "source,target,sign\nMYC,TERT,-0,5\n"),
        ("holds no edges", "source,target\n"),
        ("No edge .* joins two", "MYC,A\nTERT,B\n"),
        ("protein ids.*prior.aliases", "protein1 protein2\n9606.ENSP01 9606.ENSP02\n"),
    ],
)
def test_stops_and_names_the_cause(file, message, text):
    with pytest.raises(BfgrnError, match=message):
        read_prior(PriorSettings(grn=file(text)), GENES)


def test_little_overlap_offers_another_var_column(file):
    adata = AnnData(
        np.ones((1, 4)), var=pd.DataFrame({"symbol": GENES}, index=[f"ENSG{n}" for n in range(4)])
    )
    with pytest.raises(BfgrnError, match=r"data\.gene_key=symbol"):
        read_prior(PriorSettings(grn=file(FORMS["header.csv"])), adata.var_names, adata)


def test_aliases_and_complexes(file):
    aliases = file("#string_protein_id\tpreferred_name\n9606.ENSP01\tMYC\n9606.ENSP02\tTP53\n", "info.txt")
    settings = PriorSettings(grn=file("9606.ENSP01 9606.ENSP02\nMYC_TP53 TERT\n"), aliases=aliases)
    assert read_prior(settings, GENES).grn.tolist() == [[0, 0, 3], [1, 3, 1]]


def test_the_complexes_of_collectri(file):
    prior = PriorSettings(grn=file("source,target,weight\nAP1,IL6,1\nNFKB,IL6,1\n"))
    assert read_prior(prior, ["Il6", "Fos", "Jun", "Rela", "Nfkbia"]).grn.tolist() == [[1, 2, 3], [0, 0, 0]]
    assert read_prior(prior, ["IL6", "FOS", "AP1"]).grn.tolist() == [[2], [0]]  # measured under that name


def test_zipped_biogrid_tab_2_and_gene_sets(tmp_path):
    ends = "Official Symbol Interactor {0}\tOrganism Interactor {0}"
    rows = [f"#ID\t{ends.format('A')}\t{ends.format('B')}", "1\tMYC\t9606\tTERT\t9606"]
    rows += ["2\tMYC\t9606\tTP53\t9606", "3\tTERT\t559292\tTP53\t559292"]
    for name, text in {"b.tab2.txt": "\n".join(rows), "sets.gmt": "growth\t-\tMYC\tTERT\n"}.items():
        with zipfile.ZipFile(tmp_path / f"{name[0]}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, text)
    prior = read_prior(PriorSettings(ppi=str(tmp_path / "b.zip"), pathways=str(tmp_path / "s.zip")), GENES)
    assert prior.ppi.tolist() == [[0, 0, 1, 3], [1, 3, 0, 0]] and prior.pathway_names == ["growth"]


def test_biogrid_keeps_physical_interactions_of_one_organism(file):
    ends = ",".join(f"{name} Interactor {end}" for name in ("Official Symbol", "Organism ID") for end in "AB")
    rows = "MYC,TERT,9606,9606,physical\nMYC,TP53,9606,9606,genetic\nTert,Tp53,10116,10116,physical\n"
    prior = read_prior(PriorSettings(ppi=file(f"#{ends},Experimental System Type\n{rows}")), GENES)
    assert prior.ppi.tolist() == [[0, 1], [1, 0]]


def test_pathways_from_gmt_or_a_table_survive_saving(file):
    gmt = file(
        "growth, fast\t\tMYC\tTert\tOTHER\t\nabsent\turl\tOTHER\ndeath\turl\tTP53,1.0\tMYC\n", "sets.gmt"
    )
    table = file('gene,pathway\nTP53,death\nMYC,death\nMYC,"growth, fast"\nTERT,"growth, fast"\n')
    for path in (gmt, table):
        saved = json.dumps(plain(read_prior(PriorSettings(pathways=path), GENES)))
        prior = Prior.from_dict(json.loads(saved))
        assert prior.pathway_names == ["death", "growth, fast"]
        assert prior.membership.tolist() == [[0, 0, 1, 3], [0, 1, 1, 0]]
        assert prior.grn is None


@pytest.mark.parametrize(
    ("name", "separator", "header", "source", "target"),
    [
        ("trrust/trrust_rawdata.human.tsv", "\t", 0, 0, 1),
        ("trrust/trrust_rawdata.mouse.tsv", "\t", 0, 0, 1),
        ("collectri/collectri.csv", ",", 1, 0, 1),
        ("dorothea/dorothea.tsv", "\t", 1, 0, 2),
        ("omnipath/omnipath_carnival.tsv", "\t", 1, 0, 2),
        ("string/string.tsv", " ", 1, 0, 1),
        ("string/string_interactions.tsv", "\t", 1, 0, 1),
        ("biogrid/biogrid_test.txt", "\t", 1, 7, 8),
        ("sif/galFiltered.sif", "\t", 0, 0, 2),
    ],
)
def test_published_edge_lists_lose_no_pair(public_data, name, separator, header, source, target):
    rows = list(csv.reader((public_data / name).read_text().splitlines(), delimiter=separator))[header:]
    expected = {(row[source], row[target]) for row in rows if len(row) > 1 and "genetic" not in row}
    edges = read_edges(public_data / name)
    assert sorted(zip(edges["source"], edges["target"], strict=True)) == sorted(expected)


@pytest.mark.parametrize("name", ["ReactomePathways.gmt", "h.all.v7.0.symbols.gmt", "m_reactome.gmt"])
def test_published_gene_sets_lose_no_member(public_data, name):
    rows = [line.split("\t") for line in (public_data / "gmt" / name).read_text().splitlines()]
    expected = [[row[0].strip(), gene.strip()] for row in rows for gene in row[2:] if gene]
    assert read_pathways(public_data / "gmt" / name).to_numpy().tolist() == expected
