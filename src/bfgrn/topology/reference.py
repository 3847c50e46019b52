"""A reference network, which scores the ranking and which no fit reads."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn.data.genes import explain_mismatch, match_names
from bfgrn.io.edges import members_of
from bfgrn.io.networks import read_reference
from bfgrn.messages import BfgrnError, listed, note
from bfgrn.metrics import networks
from bfgrn.report.networks import draw_precision
from bfgrn.report.result import Result, Severity
from bfgrn.topology.expression import Expression


def match_reference(path: str, names: list[str], adata: AnnData) -> pd.DataFrame:
    """`source`, `target`, `sign` and `present`, under the data's `names`."""
    table = read_reference(path)
    given = table["source"].unique()
    members = {name: members_of(name) for name in given[match_names(given, names) < 0]}
    table = table.assign(source=[members.get(name, name) for name in table["source"]]).explode("source")
    ends = {end: match_names(table[end], names) for end in ("source", "target")}
    matched = table.assign(**{end: np.array(names, dtype=object)[at] for end, at in ends.items()})
    matched = matched[(ends["source"] >= 0) & (ends["target"] >= 0) & (ends["source"] != ends["target"])]
    if not matched["present"].any():
        advice = explain_mismatch(list(table["source"].unique()), "the reference", names, adata)
        raise BfgrnError(f"No edge of reference={path} joins two of the data's genes. {advice}")
    note(
        f"{matched['present'].sum():,} of the reference's {table['present'].sum():,} edges join two genes of the data."
    )
    return matched.sort_values("present", kind="stable").drop_duplicates(["source", "target"], keep="last")


def score_ranking(result: Result, reference: pd.DataFrame, expression: Expression) -> None:
    """Add to `result` how its edges, and rankings that need no model, compare with `reference`."""
    pairs = networks.label_pairs(result.edges, reference)
    values = expression.values * expression.span.astype(np.float32)
    others = networks.plain_rankings(pairs, values, expression.names)
    table = networks.compare_rankings(pairs, others)
    if table.empty:
        result.say("The reference cannot score this ranking: it holds all of the candidate pairs, or none.")
        return
    result.tables["reference_scores.csv"] = table
    rankings = {"bfgrn": pairs["score"].to_numpy(), **others}
    result.figures["Precision and recall against the reference"] = partial(
        draw_precision, pairs["present"].to_numpy(), rankings
    )
    for subset, rows in table.set_index("ranking").groupby("pairs"):
        own, suffix = rows.loc["bfgrn"], "" if subset == "all" else f"_{subset}"
        for name, row in rows.iterrows():
            prefix = "" if name == "bfgrn" else f"{name}_"
            result.metrics |= {f"{prefix}{measure}{suffix}": row[measure] for measure in networks.MEASURES}
        scatter = networks.auroc_scatter(own["true_edges"], own["scored"] - own["true_edges"])
        rivals = rows.drop("bfgrn")
        beaten_by = rivals.index[rivals["auprc"] >= own["auprc"]]
        result.say(
            f"Against the reference{' outside the prior' if suffix else ''} ({own['true_edges']:,} edges among "
            f"{own['scored']:,} pairs): AUPRC {own['auprc']:.3f} "
            f"({listed(f'{name} {value:.3f}' for name, value in rivals['auprc'].items())}), AUROC {own['auroc']:.3f} "
            f"(chance 0.5 ± {scatter:.3f}), early precision {own['early_precision']:.2f}."
            + (f" It does not beat the ranking by {listed(beaten_by)}." if len(beaten_by) else ""),
            Severity.EVIDENCE,
        )
    signed = pairs[pairs["present"] & (pairs["true_sign"].abs() == 1)]
    if len(signed) and (signed["true_sign"] < 0).any():
        result.metrics["sign_accuracy"] = (signed["sign"] == signed["true_sign"]).mean()
