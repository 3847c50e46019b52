import numpy as np
import pytest
import sympy

from bfgrn.solve.intervals import Boxes, term_of
from bfgrn.systems.system import System


@pytest.mark.parametrize(
    "text",
    [
        "x^3 - 2 * x^2 * y + x - 1",
        "activate(x, 3) * inhibit(y, 2) + activate(y, 1.5)",
        "activate(x, y)",
        "(1 + 3 * x^2 + y) / (2 + x^2 + x * y) + (x / (y + x))^2 + 1 / y^2",
        "exp(x) * log(y) + sqrt(x * y)",
        "sin(3 * x) * cos(y) + tanh(x - y)",
        "min(x, y) * abs(x - 1) - max(y, 2 * x)",
        "piecewise(x, x > y, y^2) + step(x - 1)",
    ],
)
@np.errstate(all="ignore")
def test_no_point_of_a_box_is_lost(text):
    random, rates = np.random.default_rng(0), System({"x": text, "y": "0"}).rates
    points = random.normal(size=(2, 5000)) * 10 ** random.uniform(-2, 1, (2, 5000))
    margins = 10 ** random.uniform(-6, 1, (2, 2, 5000)) * [[-1], [1]]
    exact = rates.linearise(0.0, points.T[:, None], np.zeros(0), np.zeros(0))
    value, (x, y) = exact.value[:, 0, 0], sympy.symbols("x y")
    term, boxes = (
        term_of(rates.expressions[0], {x: 0, y: 1}, x),
        Boxes((points[:, None] + margins)[:, :, None], np.eye(1)),
    )
    # Below 0, these rest on the solver's stand-in for 0.
    is_fair = (points > 0).all(axis=0) | ("activate(x, y)" not in text and "sqrt" not in text)

    def holds(interval, truth):
        slack = 1e-9 * np.abs(truth) + 1e-30
        return ((interval[0] <= truth + slack) & (truth - slack <= interval[1]))[0, is_fair].all()

    assert holds(term.enclose(boxes), value)
    for gene in range(2):
        slope = sum(part for leaf, part in term.slopes() if leaf.numbers == (gene,))
        assert holds(slope, exact.by_gene[:, 0, 0, gene])
    term.narrow(boxes, (value + 1e-12 * (1 + np.abs(value)) * [[-1], [1]])[:, None])
    assert holds(boxes.ranges[0], points[0]) and holds(boxes.ranges[1], points[1])
