import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.integrate import odeint

import bfgrn
from bfgrn.messages import BfgrnError
from bfgrn.systems.files import system_from
from bfgrn.topology.experiments import Experiment
from bfgrn.topology.export import system_entries
from bfgrn.topology.expression import Expression
from bfgrn.topology.fates import Ending, balance_fates
from bfgrn.topology.refit import FittedCircuit
from bfgrn.topology.selection import choose_circuit
from bfgrn.topology.sigmoid import SigmoidCircuit

ROOT = Path(__file__).parents[2]
GENES = ["A", "B", "NKX2-1", "D"]
TIMES = np.arange(13) / 2
TRUE = {("A", "B", 1), ("B", "NKX2-1", 1), ("NKX2-1", "A", -1), ("B", "D", -1)}


def solve(start, times, alive=1.0, stimulus=1.0, push=0.0):
    def rates(state, _):
        on = state.clip(0) ** 4 / (1 + state.clip(0) ** 4)
        return alive * (2 * np.array([stimulus * (1 - on[2]), on[0], on[1], 1 - on[1]]) + push - state)

    return odeint(rates, start * alive, times)


def tracks(series=8, times=TIMES, **conditions):
    random = np.random.default_rng(0)
    values = np.vstack([solve(random.uniform(0, 2, 4), times, **conditions) for _ in range(series)])
    table = pd.DataFrame(values + random.normal(0, 0.02, values.shape), columns=GENES)
    return table.assign(series=np.repeat(range(series), len(times)), time=np.tile(times, series))


def cells(times, count=600):
    """Cells that rest until a stimulus turns A on, each at a pace of its own."""
    random, grid = np.random.default_rng(0), np.linspace(0, 8, 400)
    course, time = solve(np.array([0.0, 0, 0, 2]), grid), random.choice(times, count)
    values = course[np.searchsorted(grid, time * random.uniform(0.85, 1.15, count))]
    return pd.DataFrame(np.abs(values + random.normal(0, 0.05, values.shape)), columns=GENES).assign(
        time=time
    )


def rank(table, task=None, **settings):
    task = {"circuit": False} | (task or {})
    return bfgrn.train("topology", table, task=task, trainer={"max_epochs": 4}, **settings)


def best(fit, count=4):
    return set(fit.edges.head(count)[["source", "target", "sign"]].itertuples(index=False, name=None))


def score(fit, source, target):
    return fit.edges.set_index(["source", "target"])["score"][source, target]


def said(result):
    return " ".join(map(str, [*result.findings, *result.verdict]))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("topology")
    tracks().to_csv(folder / "data.csv", index=False)
    pd.DataFrame(sorted(TRUE), columns=["source", "target", "sign"]).to_csv(folder / "true.csv", index=False)
    return folder, rank(
        folder / "data.csv", {"circuit": True}, reference=folder / "true.csv", out=folder / "run"
    )


def test_tracks_give_the_signed_network_and_its_files(run):
    folder, fit = run
    assert best(fit) == TRUE
    assert fit.trusted
    edges = pd.read_csv(folder / "run/edges.tsv", sep="\t")
    assert list(edges) == ["source", "target", "score", "sign", "frequency", "in_prior"]
    assert len(edges) == 12
    assert edges["score"].is_monotonic_decreasing
    metrics = json.loads((folder / "run/metrics.json").read_text())
    assert (metrics["auprc"], metrics["sign_accuracy"], metrics["fits_data"]) == (1, 1, 1)
    assert metrics["chance_auprc"] == pytest.approx(4 / 12)
    drawn = ElementTree.parse(folder / "run/network.graphml").findall(".//{*}edge")
    assert {(edge.get("source"), edge.get("target")) for edge in drawn} >= {edge[:2] for edge in TRUE}


def test_the_circuit_predicts_a_knockout_that_it_never_saw(run):
    folder, _ = run
    start = pd.DataFrame([[0.9] * 4], columns=GENES).assign(lacks="B")
    predicted = bfgrn.predict(folder / "run", start, times=[6], data={"knockout_key": "lacks"})
    np.testing.assert_allclose(
        predicted.X[0], solve(np.full(4, 0.9), [0, 6], np.array([1, 0, 1, 1]))[-1], atol=0.3
    )
    later = bfgrn.predict(folder / "run", start.assign(time=10), times=[16], data={"knockout_key": "lacks"})
    np.testing.assert_allclose(later.X, predicted.X, atol=1e-4)
    effects = bfgrn.analyze(folder / "run", {"name": "knockout", "genes": ["B"]}).knockout.set_index("gene")
    assert effects["change"]["D"] > 0.5 > -0.5 > effects["change"]["NKX2-1"]


def test_predict_makes_the_knockout_that_the_settings_name(run):
    intact, without = (run[1].predict(times=[6], simulation={"knockout": genes}) for genes in ([], ["B"]))
    assert intact.to_df()["B"].min() > 0 and (without.to_df()["B"] == 0).all()
    assert set(without.obs["knockout"]) == {"B"}


def test_predictions_keep_the_columns_of_their_start(run):
    start = pd.DataFrame([[0.9] * 4] * 2, columns=GENES, index=["x", "y"])
    start = start.assign(series=["s7", "s3"], donor=["Ann", "Bo"], day=2)
    obs = run[1].predict(start, times=[3, 4], data={"time_key": "day"}).obs
    assert obs[["series", "donor", "day", "time", "bfgrn_start_time"]].to_numpy().tolist() == [
        [series, donor, time, time, 2] for series, donor in (("s7", "Ann"), ("s3", "Bo")) for time in (3, 4)
    ]
    assert obs["bfgrn_start_row"].tolist() == ["x", "x", "y", "y"]


def test_a_knockout_that_the_circuit_cannot_make_is_named(run, tmp_path):
    start = pd.DataFrame([[0.9] * 4], columns=GENES)
    with pytest.raises(BfgrnError, match="Did you mean 'NKX2-1'"):
        run[1].predict(start.assign(lacks="NKX2"), data={"knockout_key": "lacks"})
    small = rank(
        tracks(), {"circuit": True, "around": ["A", "B"], "circuit_size": 2}, model={"circuit_steps": 2}
    )
    small.predict(start.assign(lacks="D"), data={"knockout_key": "lacks"}, out=tmp_path)
    assert "does not hold D" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_other_commands_take_the_exported_files(run):
    folder, _ = run
    assert list(bfgrn.simulate(folder / "run/system.yaml").var_names) == GENES
    assert set(bfgrn.simulate(folder / "run/edges.tsv").var_names) == set(GENES)
    wider = tracks(series=2).assign(other=np.linspace(0.5, 1, 26))
    refitted = bfgrn.train("trajectory", wider, system=folder / "run/system.yaml", model={"starts": 1})
    assert refitted.parameters.set_index("name")["estimate"]["d_D"] == pytest.approx(1, abs=0.3)


def test_the_ranking_depends_on_neither_the_reference_nor_the_order_of_rows(run):
    pd.testing.assert_frame_equal(rank(tracks()[::-1]).edges, run[1].edges, atol=1e-4)


def test_the_system_file_holds_the_fitted_field():
    random = np.random.default_rng(0)
    low, span, values = np.array([-1.0, 0, 0]), np.array([2.0, 30, 5]), np.full((2, 3), 0.8)
    flags = np.zeros((2, 2), bool)
    expression = Expression(["x", "a_x"], ["dose"], values, low, span, flags, flags, np.zeros(2))
    field = SigmoidCircuit(
        torch.tensor(random.normal(0, 3, (3, 2))), *torch.tensor(random.uniform(0.3, 1, (4, 2)))
    )
    experiment = Experiment([np.array([0]), np.array([1])], np.arange(2))
    system = system_from(system_entries(FittedCircuit(np.arange(3), field, True), expression, [experiment]))
    state = torch.tensor(random.random((5, 2)))
    expected = (
        field.rates(0, state, field.drive(torch.tensor(values[:1, 2:])), field.decay).numpy() * span[:2]
    )
    found = system.rates(0.0, (low[:2] + span[:2] * state.numpy())[:, None], system.values(), np.zeros(0))
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-3, atol=1e-3)


def test_the_adjoint_gives_the_gradients_of_finite_differences():
    def moved(state, levels, *parts):
        field = SigmoidCircuit(*parts)
        return field.advance(state, field.drive(levels), field.decay.expand(5, 2), 3)

    random = np.random.default_rng(0)
    values = [random.uniform(-0.3, 1, (5, 2)), random.random((5, 1)), random.normal(0, 3, (3, 2))]
    values += list(random.uniform(0.3, 1.5, (4, 2)))
    assert torch.autograd.gradcheck(moved, [torch.tensor(part, requires_grad=True) for part in values])


def test_counts_under_a_stimulus_that_is_found_by_itself(tmp_path):
    table = cells(np.arange(11) / 2)
    table[GENES] = np.random.default_rng(0).poisson(15 * table[GENES])
    table = table.assign(drug=(table["time"] > 0).astype(int), time=table["time"].map("{}h".format))
    fit = rank(table, {"circuit": True}, model={"circuit_steps": 25}, out=tmp_path)
    assert re.search("external inputs.*drug", said(fit))
    assert "read as snapshots" in said(fit)
    assert "drug" not in set(fit.edges["target"])
    assert ("drug", "A", 1) in best(fit, 5)
    assert fit.metrics["end_w1"] < fit.metrics["end_w1_unchanged"] / 2
    assert "transform: log1p\ntime_unit: hours" in fit.texts["system.yaml"]
    assert "transformed to log(1 + x)" in said(
        bfgrn.check("snapshot", table, system=tmp_path / "system.yaml")
    )
    with pytest.raises(BfgrnError, match="time_unit is hours"):
        bfgrn.check("snapshot", table.replace("h", "d", regex=True), system=tmp_path / "system.yaml")


def test_branches_of_pseudotime_with_dropouts():
    table = cells(np.random.default_rng(1).uniform(0, 6, 600))
    table[GENES] *= np.random.default_rng(0).random((600, 4)) > 0.25
    time = table.pop("time")
    fit = rank(table.assign(left=time[::2], right=time[1::2]), data={"time_key": ["left", "right"]})
    assert "2 branch(es) of 300, 300 cells" in said(fit)
    assert "taken as dropouts" in said(fit)
    assert len(best(fit, 5) & TRUE) >= 3


def test_doses_that_share_a_pseudotime_are_not_paired():
    table = cells(np.random.default_rng(1).uniform(0, 6, 600)).rename(columns={"time": "pseudotime"})
    settings = {"data": {"time_key": "pseudotime"}, "task": {"inputs": ["drug"]}}
    side_by_side, in_turn = table.assign(drug=table.index % 2), table.eval("drug = 1 * (pseudotime > 2)")
    assert "2 branch(es) of 300, 300" in said(bfgrn.check("topology", side_by_side, **settings))
    assert "1 branch(es) of 600" in said(bfgrn.check("topology", in_turn, **settings))


def test_pseudotime_is_recognised_or_computed_from_a_root():
    table = cells(np.random.default_rng(1).uniform(0, 2.5, 10_000), 300).drop_duplicates("time")
    assert "read as pseudotime" in said(bfgrn.check("topology", table))
    table["kind"] = np.where(table.pop("time") < 0.4, "stem", "later")
    fit = rank(table, {"root": "stem"}, data={"label_key": "kind"})
    assert ("B", "NKX2-1", 1) in best(fit)


def test_a_circuit_is_fitted_where_nearly_all_cells_share_the_last_pseudotime():
    table = cells(np.r_[np.linspace(0, 5, 40), np.full(560, 6)])
    fit = rank(table, {"circuit": True, "rows": "pseudotime"}, model={"circuit_steps": 5})
    assert fit.metrics["end_w1"] < fit.metrics["end_w1_unchanged"]


def test_a_few_knockout_cells_along_pseudotime_are_no_steady_state():
    table = cells(np.linspace(0, 6, 600)).assign(lacks=["B"] * 15 + [""] * 585)
    found = said(bfgrn.check("topology", table, task={"rows": "pseudotime"}, data={"knockout_key": "lacks"}))
    assert "15 of 600 rows are not used" in found
    assert "steady states" not in found


def test_time_that_means_nothing_is_not_trusted():
    for table in (cells(np.arange(6)), tracks()):
        table[GENES] = np.random.default_rng(0).permutation(table[GENES])
        fit = rank(table)
        assert not fit.trusted
        assert "No gene follows the time column" in fit.verdict[0]


def test_a_perturbation_window_explains_what_regulators_cannot():
    random, parts = np.random.default_rng(0), []
    for series in range(8):
        pushed = solve(np.ones(4), np.arange(7) / 2, push=np.eye(4)[series % 4] * random.uniform(0.5, 1.5))
        values = np.vstack([pushed[:-1], solve(pushed[-1], np.arange(7) / 2)])
        parts.append(
            pd.DataFrame(values, columns=GENES).assign(
                series=series, time=np.arange(13), on=np.arange(13) < 6
            )
        )
    told, untold = (rank(pd.concat(parts), data={key: "on"}) for key in ("perturbation_key", "ignore"))
    assert best(told) == TRUE
    assert told.edges["score"][4:].sum() < untold.edges["score"][4:].sum()


def test_knockouts_gaps_regulators_and_known_decay():
    lacking = tracks(2, alive=np.array([1, 0, 1, 1])).assign(lacks="B")
    table = pd.concat([tracks(), lacking, lacking.tail(1).assign(series=99, time=np.nan)], ignore_index=True)
    table.loc[table["lacks"] == "B", "B"] = 1.5  # a broken transcript can still be measured
    table.loc[5:100:9, "D"] = np.nan
    task = {"regulators": GENES[:3], "decay": {"D": 1.0}, "circuit": True}
    fit = rank(table, task, data={"knockout_key": "lacks"}, model={"circuit_steps": 40})
    assert best(fit) == TRUE
    assert set(fit.edges["source"]) == set(GENES[:3])
    assert "taken as steady states" in said(fit)
    assert fit.model.fitted_system().system.parameters["d_D"] == 1
    predicted = fit.predict(times=[6])
    assert (predicted.obs["knockout"] == "B").tolist() == (predicted.to_df()["B"] == 0).tolist()
    assert (predicted.obs["knockout"] == "B").sum() == 2


def test_a_prior_is_soft_and_scored_apart(run, tmp_path):
    folder, _ = run
    table = tracks().eval("twin = A")
    (tmp_path / "prior.csv").write_text("source,target,sign\ntwin,B,1\nD,A,1\n")
    fit = rank(table, prior={"grn": tmp_path / "prior.csv"}, reference=folder / "true.csv")
    assert score(fit, "twin", "B") > 2 * score(fit, "A", "B")
    assert score(fit, "NKX2-1", "A") > 2 * score(fit, "D", "A")
    assert fit.edges["in_prior"].sum() == 2
    assert fit.metrics["chance_auprc_outside_prior"] == pytest.approx(4 / 18)

    run[1].edges.head(3).to_csv(folder / "run/best.tsv", sep="\t", index=False)
    assert "from these same cells" in said(rank(folder / "data.csv", prior={"grn": folder / "run/best.tsv"}))


def test_a_sweep_ranks_edges_by_their_stability_over_seeds(tmp_path):
    table = tracks()
    noise = table.assign(**dict(zip(GENES, np.random.default_rng(0).random((4, len(table))), strict=True)))
    for seed in range(3):
        rank(table, seed=seed, out=tmp_path / f"real/{seed}")
        rank(noise, seed=seed, out=tmp_path / f"noise/{seed}")
    pooled = bfgrn.collect(tmp_path / "real", out=tmp_path / "summary")
    assert pooled.trusted
    assert best(pooled) == TRUE
    assert pooled.edges["frequency"].iloc[[3, -1]].tolist() == [1, 0]
    assert "NKX2-1 ⊣ A" in said(pooled)
    assert "ranks 12 pairs" in said(bfgrn.check("trajectory", table, system=tmp_path / "summary/edges.tsv"))
    doubted = bfgrn.collect(tmp_path / "noise")
    assert not doubted.trusted
    assert "Do not rely" in doubted.verdict[0]


def test_a_capped_circuit_grows_around_the_named_genes():
    edges = pd.DataFrame({"source": list("edabs"), "target": list("fecca"), "score": 0.5, "frequency": 1})
    genes, wiring = choose_circuit(edges, list("abcdef"), np.array([2]), 3)
    assert genes == list("abc")
    assert wiring["source"].tolist() == list("abs")


def test_the_search_moves_a_fork_to_the_measured_share_of_fates():
    torch.manual_seed(0)
    one = torch.ones(1)
    switch = SigmoidCircuit(8 * one[:, None], -4 * one, 0.5 * one, one, one)
    first, last = torch.linspace(0.4, 0.6, 40)[:, None], np.repeat([[0.02], [0.95]], [8, 32], axis=0)
    ending = Ending(first, np.zeros(40, bool), last, torch.zeros(0), one, 12.0)
    tuned, _ = balance_fates(switch, [ending], one, 2.0)
    before, after = (ending.distances(field, torch.zeros(1, 2, 1), 2.0)[0] for field in (switch, tuned))
    assert after < 0.06 < 0.2 < before


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda table: table.drop(columns="time"), {}, "task.root"),
        (lambda table: table.head(5), {}, "4 steps"),
        (lambda table: table.assign(time=0), {}, "two different times"),
        (lambda table: table.assign(ko="Z"), {"data": {"knockout_key": "ko"}}, "names Z"),
        (lambda table: table.assign(on=2), {"data": {"perturbation_key": "on"}}, "holds 2"),
        (lambda table: table, {"task": {"around": "NKX2"}}, "Did you mean 'NKX2-1'"),
        (lambda table: table, {"task": {"regulators": ["Z"]}}, "None of task.regulators"),
        (lambda table: table.drop(columns="series"), {"task": {"rows": "tracks"}}, "one row for each"),
    ],
)
def test_mistakes_are_named(change, settings, message):
    with pytest.raises(BfgrnError, match=message):
        bfgrn.check("topology", change(tracks(2)), **settings)


def test_real_cells_under_retinoic_acid(public_data, command, tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/topology_data.py", tmp_path], check=True)
    inputs = ["data.path=cells.csv", "task.inputs=[RA]", "reference=chip.csv"]
    command("train", "task=topology", *inputs, "out=runs/semrau")
    command(
        "analyze",
        "run=runs/semrau",
        "analysis=knockout",
        "analysis.genes=[Esrrb]",
        "out=runs/semrau_knockout",
    )
    metrics = json.loads((tmp_path / "runs/semrau/metrics.json").read_text())
    assert metrics["auroc"] > 0.58
    assert metrics["fits_data"] == 1
    effects = pd.read_csv(tmp_path / "runs/semrau_knockout/knockout.csv", index_col="gene")
    assert effects["after"]["Esrrb"] == 0
    assert effects["change"].drop("Esrrb").min() < -0.05


def test_one_repeated_row_does_not_turn_tracks_into_snapshots():
    table = pd.DataFrame(np.random.default_rng(0).random((40, 4)), columns=GENES)
    table = table.assign(series=table.index // 4, time=table.index % 4)
    with pytest.raises(bfgrn.BfgrnError, match="two rows for one series"):
        bfgrn.check("topology", pd.concat([table, table.head(1)], ignore_index=True))
