"""Every figure, with few genes and with many, has named axes and text that neither collides nor is cut off."""

import json
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import small_cases
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from sklearn.metrics import average_precision_score

import bfgrn
from bfgrn.data.populations import Snapshot
from bfgrn.report import classification, forecasts, imputation, networks, parameters, priors
from bfgrn.report.populations import draw_populations
from bfgrn.report.regression import draw_recovery
from bfgrn.report.style import gene_panels
from bfgrn.report.sweeps import describe_sweep
from bfgrn.report.units import Units
from bfgrn.runs import commands
from bfgrn.settings import resolve

pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing from font")


def texts_of(figure):
    texts = [*figure.texts, *(text for legend in figure.legends for text in legend.texts)]
    for axis in figure.axes:
        texts += [axis.title, *axis.texts]
        for side in (axis.xaxis, axis.yaxis) if axis.axison else ():
            low, high = sorted(side.get_view_interval())
            ticks = side.get_major_ticks()
            texts += [side.label, *(tick.label1 for tick in ticks if low <= tick.get_loc() <= high)]
    return [text for text in texts if text.get_text()]


def outline(text):
    """The rectangle of a text, which may be slanted."""
    box, angle = text.get_window_extent(), text.get_rotation()
    size = text.set(rotation=0) and text.get_window_extent().size
    place = Affine2D().translate(-0.5, -0.5).scale(*size).rotate_deg(angle).translate(*box.p0 + box.size / 2)
    return box, place.transform_path(Path.unit_rectangle())


def check(draw):
    figure = draw()
    assert isinstance(figure, Figure) and 0 < len(figure.axes) <= 12 and max(figure.get_size_inches()) < 16
    assert all(axis.get_xlabel() and axis.get_ylabel() for axis in figure.axes if axis.axison)
    FigureCanvasAgg(figure).draw()
    outlines = [(text.get_text(), *outline(text)) for text in texts_of(figure)]
    assert [
        name for name, box, _ in outlines if figure.bbox.padded(1).count_contains(box.corners()) < 4
    ] == []
    pairs = combinations(outlines, 2)
    assert [(a[0], b[0]) for a, b in pairs if a[1].overlaps(b[1]) and a[2].intersects_path(b[2])] == []
    return figure


def check_all(result):
    assert result.figures
    return [check(draw) for draw in result.figures.values()]


@pytest.fixture(params=[2, 2000], ids=["few", "many"])
def names(request, odd_names):
    return [*odd_names, *(f"gene {number}" for number in range(2000))][: request.param]


def test_the_check_sees_a_collision():
    figure, (axis,) = gene_panels(["u"], {})
    axis.text(0.5, 1.03, "over the title")
    with pytest.raises(AssertionError, match="over the title"):
        check(lambda: figure)


@pytest.mark.parametrize(
    "values", [[0, 2.6e-9], [-0.0026, 0.0011], [1000.01, 1000.09], [-3e12, 1e12], [5, 5]]
)
def test_ticks_of_any_size_have_room(values):
    figure, axes = gene_panels(list("abcd"), {})
    for axis in axes:
        axis.plot(values, values)
    labels = [label.get_text() for label in check(lambda: figure).axes[0].get_xticklabels()]
    assert len(set(labels)) == len(labels) > 1


def test_figures_of_cells(names):
    random, classes = np.random.default_rng(0), names[:70]
    check(partial(classification.draw_confusion, random.poisson(900, (len(classes),) * 2), classes))
    errors = pd.DataFrame(random.random((len(names), 2)), columns=["mse", "gene_mean_mse"])
    check(partial(imputation.draw_errors, errors))
    count = min(len(names), 14)
    snapshots = [Snapshot(t / 3, t % 2, random.random((20, len(names))), None, t == 1) for t in range(count)]
    draw = partial(draw_populations, names, snapshots, [s.values for s in snapshots], conditions=names)
    figure = check(partial(Units("embryonic days", "lognorm").draw, draw))
    assert figure.axes[0].get_xlabel().endswith(" (log1p per 10k)")


def test_figures_of_forecasts(names):
    values = np.random.default_rng(0).random((4, 6, 3, len(names)))
    guesses = dict(zip(["model", "start", "mean_change"], values, strict=False))
    tested = forecasts.Tested(guesses, values[3], np.tile([1.0, 2, 4], (6, 1)), np.arange(6))
    _, courses = check_all(forecasts.describe_forecasts(tested, names, "series").in_units(Units("days")))
    assert courses.axes[0].get_xlabel().endswith("(days)")


def test_figures_of_networks(names):
    half, random = len(names) // 2, np.random.default_rng(0)
    edges = pd.DataFrame({"source": names[:half], "target": names[half:], "score": 1.0})
    check(partial(networks.draw_network, edges.assign(sign=random.choice([-1, 1], half))))
    course = (np.arange(3), *random.random((2, 3, len(names))))
    check(partial(networks.draw_simulations, names, [course], "pseudotime"))


def test_the_area_under_the_precision_curve_is_the_average_precision():
    random = np.random.default_rng(0)
    present = random.random(500) < 0.2
    scores = (present + random.normal(size=500)).round(1)
    figure = check(partial(networks.draw_precision, present, {"bfgrn": scores, "chance": 0 * scores}))
    for line, ranking in zip(figure.axes[0].lines, (scores, 0 * scores), strict=True):
        recall, precision = line.get_data()
        assert np.diff(recall) @ precision[1:] == pytest.approx(average_precision_score(present, ranking))


def test_figures_of_parameters(names):
    table = pd.DataFrame({"name": names, "estimate": -2.0, "low": -3.0, "high": -1.0, "identified": True})
    table.iloc[-1, 2:] = -np.inf, np.inf, False
    reasons = {names[-1]: "nothing depends on it"}
    no_truth = bfgrn.simulate("toggle")
    result = parameters.describe_parameters(
        table, reasons, table["low"].to_numpy(), no_truth, converged=True, missed=[]
    )
    (figure,) = check_all(result)
    np.testing.assert_allclose(figure.axes[0].collections[0].get_segments()[0][:, 0], [-50, 50])
    assert len(result.verdict) < 15 and f"{names[-1]} is not identified" in " ".join(result.verdict)
    tests = pd.DataFrame({"name": names * 2, "truth": 1.5, "estimate": 1.4, "flagged": False})
    check(partial(draw_recovery, tests, dict.fromkeys(names, (1, 2))))


def test_figures_of_sweeps(names):
    levels = [names[:20], ["real", "none"], range(3)]
    jobs = pd.MultiIndex.from_product(levels, names=["data.path", "prior.use", "seed"]).to_frame(index=False)
    jobs = jobs.assign(status="finished", error=np.geomspace(1e-6, 1, len(jobs)))
    check_all(describe_sweep(jobs, ["data.path", "prior.use"], ["error"]))
    check_all(describe_sweep(jobs, [], ["error"]))
    check_all(priors.describe_priors(jobs, ["error"], False))


def test_figures_of_circuits(system_file, names):
    genes = names[:14]
    rates = {f"production_rate_of_the_gene_with_the_number_{k}": k + 1.0 for k in range(len(genes))}
    equations = {gene: f"{rate} - `{gene}`" for gene, rate in zip(genes, rates, strict=True)}
    system = system_file(json.dumps({"equations": equations, "parameters": rates, "infer": list(rates)}))
    bifurcation = {"name": "bifurcation", "parameter": next(iter(rates)), "starts": 8}
    for analysis in ("steady_states", bifurcation, {"name": "knockout", "genes": genes[:1]}, "design"):
        check_all(bfgrn.analyze(system, analysis))
    check_all(commands.simulate(resolve({"system": system})))


def test_figures_of_fates_tissues_and_single_genes(decay):
    check_all(bfgrn.analyze("toggle", {"name": "knockout", "genes": ["u"]}))
    check_all(bfgrn.analyze("stanoev", {"name": "bifurcation", "parameter": "cells", "range": [1, 2]}))
    check_all(bfgrn.analyze(decay, "steady_states"))
    check_all(
        commands.simulate(resolve({"system": decay, "simulation": {"snapshot_cells": 30, "points": 2}}))
    )


def test_a_fit_hands_its_units_to_predictions_and_analyses(decay):
    times = np.arange(8)
    course = pd.DataFrame({"time": [f"{time}h" for time in times], "x": np.expm1(4 - 3 * np.exp(-times / 2))})
    fit = bfgrn.train("trajectory", course, system=decay, data={"transform": "log1p"}, model={"starts": 1})
    for result in (
        fit,
        fit.apply(resolve({"times": [1, 9]})),
        bfgrn.analyze(fit, {"name": "knockout", "genes": "x"}),
    ):
        (axis,) = check_all(result)[0].axes
        assert axis.get_xlabel() == "time (hours)" and axis.get_ylabel().endswith("(log1p)")


def test_figures_of_a_flow(tmp_path):
    check_all(small_cases.train(small_cases.cases(tmp_path)["flow"], trainer={"max_epochs": 1}))
