"""The compiled solver against closed forms, SciPy and finite differences."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm
from scipy.special import expit

from bfgrn.solve.ode import SolverError, solve, step_times
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.system import System
from bfgrn.systems.tissue import Tissue

INF = math.inf
ROBERTSON = {"A": "-k1*A + k3*B*C", "B": "k1*A - k3*B*C - k2*B^2", "C": "k2*B^2"}
RING = {"x": "a * inhibit(z, 3) - d*x", "y": "a * inhibit(x, 3) - d*y", "z": "a * inhibit(y, 3) - d*z"}


class Case:
    """One series. `levels` holds the input u from each time on, and `before` the one that it settles under."""

    def __init__(self, equations, start, values=None, levels=None, before=None, **more):
        values, levels = values or {}, levels or {0: 0}
        self.system = System(equations, infer=tuple(values), inputs=("u",), **more)
        self.values = np.array([*values.values()], float)
        self.start = np.array(start, float).reshape(1, self.system.cells, -1)
        each = np.ones((1, self.system.cells, 1))
        inputs = np.stack([level * each for level in levels.values()], 1)
        self.conditions = Conditions(
            np.array([[*levels]], float), inputs, (before or 0) * each, np.array([before is not None])
        )

    def states(self, times, move=None, **options):
        """[T, C·G], with the parameters and then the start moved by `move`."""
        count, start, values = len(self.values), self.start, self.values
        if move is not None:
            start, values = start + move[count:].reshape(start.shape), values * (1 + move[:count])
        found = solve(self.system, self.conditions, np.array(times, float), start, values, **options)
        return found.states.reshape(len(times), -1)

    def slopes(self, times, **options):
        """[T, C·G, D], by the logarithms of the parameters and then by the start."""
        _, cells, genes = self.start.shape
        moves = np.eye(len(self.values) + self.start.size)[:, len(self.values) :]
        directions = moves.reshape(1, -1, cells, genes).swapaxes(1, 2), self.values
        problem = self.system, self.conditions, np.array(times, float), self.start, self.values
        found = solve(*problem, directions=directions, **options)
        return found.slopes[0].swapaxes(2, 3).reshape(len(times), cells * genes, -1)

    def check_slopes(self, times, tolerance=2e-5):
        moves = 1e-5 * np.eye(len(self.values) + self.start.size)
        expected = [
            (self.states(times, move, tolerance=1e-12) - self.states(times, -move, tolerance=1e-12)) / 2e-5
            for move in moves
        ]
        np.testing.assert_allclose(self.slopes(times), np.stack(expected, -1), rtol=tolerance, atol=tolerance)

    def by_scipy(self, times):
        def rates(time, flat):
            return self.system.rates(time, flat.reshape(self.start.shape), self.values, np.zeros(1)).ravel()

        found = solve_ivp(rates, (0, times[-1]), self.start.ravel(), "LSODA", times, rtol=1e-12, atol=1e-16)
        return found.y.T


def close(found, expected, rtol=1e-6, atol=0.0):
    np.testing.assert_allclose(np.squeeze(found), expected, rtol=rtol, atol=atol)


def line(cells):
    return Tissue(cells, tuple((cell, cell + 1) for cell in range(cells - 1)))


SMOOTH = {
    "ring": (Case(RING, [1, 2, 3], {"a": 10, "d": 1}), np.linspace(0, 20, 41)),
    "robertson": (Case(ROBERTSON, [1, 0, 0], {"k1": 0.04, "k2": 3e7, "k3": 1e4}), np.logspace(-5, 5, 21)),
    "van der pol": (Case({"x": "y", "y": "m * ((1 - x^2) * y - x)"}, [2, 0], {"m": 1e3}), np.arange(6) / 2),
    "stiff and forced": (Case({"x": "k * (sin(t) - x)"}, [1], {"k": 1e6}), np.linspace(0, 10, 101)),
    **{
        f"{name} tissue, {rate:g}": (
            Case(
                {"v": "a * inhibit(neighbors(a * w^2), 2) - v", "w": "k * (neighbors(w) - w) + v - w"},
                np.arange(10) / 5,
                {"a": 2, "k": rate},
                tissue=tissue,
            ),
            np.linspace(0, 5, 11),
        )
        for name, tissue in {"line": line(5), "complete": Tissue(5)}.items()
        for rate in (1, 1e5)
    },
}


@pytest.mark.parametrize(("case", "times"), SMOOTH.values(), ids=SMOOTH)
def test_the_error_follows_the_tolerance(case, times):
    expected = case.by_scipy(times)
    for tolerance in (1e-4, 1e-6, 1e-8):
        error = np.abs(case.states(times, tolerance=tolerance) - expected) / np.abs(expected).max(axis=0)
        assert error.max() < 200 * tolerance


@pytest.mark.parametrize(("case", "times"), SMOOTH.values(), ids=SMOOTH)
def test_sensitivities_equal_finite_differences(case, times):
    case.check_slopes(times[len(times) // 2 :], 1e-4)


@given(st.integers(0, 10**6), st.sampled_from([0, 2, 5]))
def test_random_conversions_follow_the_matrix_exponential(seed, decades):
    random, pairs = np.random.default_rng(seed), [(a, b) for a in range(4) for b in range(4) if a != b]
    rates = 10 ** random.uniform(-1, decades, (4, 4)) * (random.random((4, 4)) < 0.6) * (1 - np.eye(4))
    equations = {
        f"x{a}": " + ".join(f"k{b}{a} * x{b} - k{a}{b} * x{a}" for b in range(4) if b != a) for a in range(4)
    }
    start, times = random.random(4) * random.integers(2, size=4), np.sort(10 ** random.uniform(-3, 2, 4))
    case = Case(equations, start, {f"k{a}{b}": rates[a, b] for a, b in pairs})
    flows = np.array([expm((rates.T - np.diag(rates.sum(axis=1))) * time) for time in (*times, 1)])
    for _ in range(100):  # the last is squared on to time inf
        flows[-1] = np.linalg.matrix_power(flows[-1] / flows[-1].sum(axis=0), 2)
    close(case.states([*times, INF]), flows @ start, atol=1e-7)
    close(case.slopes([*times, INF])[..., len(pairs) :], flows, atol=1e-6)


def test_inputs_and_events_agree_with_roadrunner():
    roadrunner, antimony = pytest.importorskip("roadrunner"), pytest.importorskip("antimony")
    antimony.loadAntimonyString("""
        x = 1; y = 0; u = 0
        x' = 0.5 * x + u; y' = 1000 * (x^2 / (1 + x^2) - y)
        at (time >= 2.1): u = 1
        at (time >= 4.3): y = y + 3
        at (x > 3): x = x / 2 + y / 4
    """)
    peer = roadrunner.RoadRunner(antimony.getSBMLString(antimony.getMainModuleName()))
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-11, 1e-13
    events = ({"at": ["4.3"], "add": {"y": "3"}}, {"when": "x > 3", "set": {"x": "x / 2 + y / 4"}})
    equations = {"x": "0.5 * x + u", "y": "1000 * (activate(x, 2) - y)"}
    found = Case(equations, [1, 0], levels={0: 0, 2.1: 1}, events=events).states(np.linspace(0, 10, 41))
    close(found, peer.simulate(0, 10, 41, ["x", "y"]))


def test_fast_coupling_between_cells():
    case = Case({"x": "1 - 0.1*x + 10000 * (neighbors(x) - x)"}, [0, 0.1, 0, 0.2], tissue=line(4))
    close(case.states([50]), 9.933, rtol=1e-4)


@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize("stiffness", [1, 1e6])
@pytest.mark.parametrize(
    ("factor", "offset", "pace", "epoch"), [(1e-12, 0, 1e-12, 0), (1e9, 0, 1e9, 0), (1, 1e9, 1, 1e9)]
)
def test_any_units(factor, offset, pace, epoch, stiffness, is_scaled):
    def course(factor, offset, pace, epoch):
        x, y, z = (f"({gene} - {offset}) / {factor}" for gene in "xyz")
        rates = {
            "x": f"u * (2 + sin((t - {epoch}) / {pace})) - {x}",
            "y": f"activate({x}, 8) - {y}",
            "z": f"{stiffness} * ({y} - {z})",
        }
        rates = {gene: f"({rate}) * {factor / pace}" for gene, rate in rates.items()}
        case = Case(rates, [offset] * 3, levels={epoch: 1, epoch + 4 * pace: 0})
        scale = np.full(3, factor) if is_scaled else None
        return (case.states(epoch + pace * np.arange(9), scale=scale) - offset) / factor

    close(course(factor, offset, pace, epoch), course(1, 0, 1, 0), rtol=0, atol=1e-5 if offset else 1e-7)


@pytest.mark.parametrize("scale", [None, np.ones(1)])
def test_growth_from_next_to_nothing(scale):
    close(Case({"x": "x * (1 - x)"}, [1e-20]).states([20 * math.log(10)], scale=scale), 0.5)
    close(Case({"x": "1e-15 + x"}, [0]).states([35], scale=scale), 1e-15 * math.exp(35))
    close(Case({"x": "x * (u - 1)"}, [1], levels={0: 0, 50: 2}).states([100], scale=scale), 1, 1e-5)


def test_a_deep_cascade_from_0_takes_few_steps():
    equations = {"x0": "1 - x0"} | {f"x{i}": f"2 * activate(2 * x{i - 1}, n) - x{i}" for i in range(1, 15)}
    case = Case(equations, [0] * 15, {"n": 3})
    close(case.states([2, 20]), case.by_scipy([2, 20]), atol=1e-10)
    assert len(step_times(case.system, case.conditions, 20, case.start, case.values, tolerance=1e-8)) < 1000


def test_a_gene_that_is_only_rounding_does_not_stall_the_others():
    case = Case({"A": "B - 0.3*A + sin(t)", "B": "0.3*A - B - sin(t)", "z": "A + B - 1"}, [0.7, 0.3, 0])
    close(case.states([10]), case.by_scipy([10])[0], atol=1e-11)


def test_saturated_decay_stops_at_0():
    close(Case({"x": "-x / (1e-6 + x)"}, [1]).states([0.5, 10], tolerance=1e-4), [0.5, 0], atol=1e-4)


def test_hundreds_of_input_changes():
    levels = dict(enumerate(np.random.default_rng(0).random(300)))
    expected = 0.0
    for level in levels.values():
        expected = level + (expected - level) / math.e
    close(Case({"x": "u - x"}, [0], levels=levels).states([300, INF]), [expected, levels[299]])


PULSES = {
    "exp(-((t - c) / 0.01)^2)": lambda t: math.exp(-(((t - 10) / 0.01) ** 2)),
    "exp(-((t - u) / 0.01)^2)": lambda t: math.exp(-(((t - 10) / 0.01) ** 2)),
    "max(0, 1 - ((t - 10) / 0.25)^2)": lambda t: max(0, 1 - ((t - 10) / 0.25) ** 2),
    "max(0, 1 - 4 * abs(t - c))": lambda t: max(0, 1 - 4 * abs(t - 10)),
    "1 / (1 + ((t - c) / 0.001)^4)": lambda t: 1 / (1 + ((t - 10) / 0.001) ** 4),
    "tanh(100 * (t - 10)) - tanh(100 * (t - 10.1))": lambda t: (
        math.tanh(100 * (t - 10)) - math.tanh(100 * (t - 10.1))
    ),
    "activate(t / 10, 50) * inhibit(t / 10.5, 50)": lambda t: (
        (1 - 1 / (1 + (t / 10) ** 50)) / (1 + (t / 10.5) ** 50)
    ),
    "exp(-(log(t / 10) / 0.001)^2)": lambda t: math.exp(-((math.log(t / 10) / 0.001) ** 2)),
    "exp(1e4 * (20 * t - t^2 - 100))": lambda t: math.exp(-1e4 * (t - 10) ** 2),
    "1 / (1 + exp(100 * (c - t))) / (1 + exp(100 * (t - 10.1)))": lambda t: (
        expit(100 * (t - 10)) * expit(100 * (10.1 - t))
    ),
    "step(0.01 - (t - c)^2)": lambda t: abs(t - 10) <= 0.1,
    "(10 <= t < 10.001)": lambda t: 10 <= t < 10.001,
}


@pytest.mark.parametrize("end", [100, 1e5, INF])
@pytest.mark.parametrize("background", ["0", "-1e6 * (y - 1)"])
@pytest.mark.parametrize("pulse", PULSES)
def test_no_pulse_is_skipped(pulse, background, end):
    points = [10 + side * 10.0**-power for side in (-1, 0, 1) for power in range(4)]
    area = quad(PULSES[pulse], 1e-9, 100, points=points, epsabs=1e-13, limit=500)[0]
    case = Case({"x": pulse, "y": background}, [1, 0], {"c": 10}, {0: 10})
    close(case.states([end])[0, 0] - 1, area, rtol=1e-5, atol=1e-7)


def test_every_pulse_of_a_train_is_seen():
    half = math.acos(0.99)
    area = 2 * (math.sin(half) - 0.99 * half) / (2 * math.pi)
    close(Case({"x": "max(0, sin(w*t) - 0.99)"}, [0], {"w": 2 * math.pi}).states([200]), 200 * area, 1e-5)


def test_what_acts_at_the_start_and_at_a_time_asked_for():
    events = (
        {"at": ["-1", "0", "2"], "add": {"x": "1"}},
        {"when": "t > 3", "add": {"x": "10"}},
        {"when": "t >= 0", "add": {"x": "100"}},
        {"when": "u > 0", "set": {"x": "2 * x"}},
    )
    case = Case({"x": "0"}, [0], levels={0: 1, 1: 0, 4: 1}, events=events)
    close(case.states([-2, 0, 0, 1.9, 2, 3, 4, INF]), [0, 1, 1, 1, 2, 12, 24, 24])


def test_cells_divide_each_in_their_own_time():
    case = Case({"x": "x"}, [1, 1.5], tissue=Tissue(2), events=({"when": "x > 2", "set": {"x": "x / 2"}},))
    times = np.linspace(0.1, 10, 30)
    close(case.states(times), 2 ** (np.log2(np.exp(times)[:, None] * [1, 1.5]) % 1))


def test_a_brief_passage_over_a_threshold_is_seen():
    close(Case({"x": "1", "y": "(x - 50)^2 < 0.01"}, [0, 0]).states([1000])[0, 1], 0.2)


BOLUS = {"at": ["delay", "3"], "add": {"x": "K * t"}}
DIVISION = {"when": "neighbors(x) > K", "set": {"x": "x * K / 3 + 0.1 * neighbors(x)"}}
SWITCHED = {
    "delay": ({"x": "K * step(t - delay) - x"}, {}),
    "steep": ({"x": "K / (1 + exp(1e3 * (delay - t))) - x"}, {}),
    "threshold": ({"x": "piecewise(2 - x, x < K, delay * (3 - x))"}, {}),
    "nested": ({"x": "2 - x + (x > K + step(t - delay)) * t"}, {}),
    "bolus": ({"x": "u - x^2"}, {"events": (BOLUS,)}),
    "together": ({"x": "(t > 1.3) + 2 * (t > delay) - x"}, {"events": ({"at": ["1.3"], "add": {"x": "K"}},)}),
    "division": ({"x": "delay * x"}, {"events": (DIVISION,)}),
    "tissue": ({"x": "2 - x + neighbors(x > K)"}, {"tissue": line(3)}),
    "dividing tissue": ({"x": "delay * x"}, {"tissue": line(3), "events": (DIVISION,)}),
}


@pytest.mark.parametrize("follower", ["x - y", "1e5 * (x - y)"])
@pytest.mark.parametrize(("equations", "more"), SWITCHED.values(), ids=SWITCHED)
def test_sensitivities_pass_through_switches_and_events(equations, more, follower):
    start = [0.5, 0, 0.6, 0, 0.8, 0][: 6 if "tissue" in more else 2]
    case = Case(equations | {"y": follower}, start, {"delay": 1.3, "K": 1.2}, {0: 1, 2: 3}, **more)
    case.check_slopes([1, 2.5, 4])


def test_a_switch_at_the_start_has_its_derivative_from_the_right():
    close(Case({"x": "step(t - delay)"}, [0], {"delay": 1}, {1: 0}).slopes([2]), [-1, 1])


@pytest.mark.parametrize("rate", ["1 - 2 * step(x - 1)", "(x < 1) * 3 - x"])
def test_a_sliding_mode_is_refused(rate):
    with pytest.raises(SolverError, match="steep activate"):
        Case({"x": rate}, [0]).states([10])


BINDING = {"A": "off * C - on * A * B * (1 + u)", "B": "off * C - on * A * B * (1 + u)"}
BINDING["C"] = "on * A * B * (1 + u) - off * C"
RESTING = {
    "conserved": (BINDING, [1, 2, 0], {"on": 2, "off": 2}, [2**0.5 - 1, 2**0.5, 2 - 2**0.5]),
    "slow mode": ({"x": "k * (2 - x)", "y": "1e3 * (x - y)"}, [1, 1], {"k": 1e-12}, [2, 2]),
    "slow leak": ({"x": "k * (y - x) + 1e-4 * (3 - x)", "y": "k * (x - y)"}, [1, 1], {"k": 1e3}, [3, 3]),
    "to 0": ({"x": "-k * x", "y": "k * x"}, [1, 1], {"k": 3}, [0, 2]),
    "slowly to 0": ({"x": "-k * x^2", "y": "k * x^2"}, [1, 1], {"k": 3}, [0, 2]),
    "spiral": ({"x": "y", "y": "-x - k * y"}, [1, 1], {"k": 0.2}, [0, 0]),
    "saturated": ({"x": "k - activate(x, 1)"}, [0], {"k": 0.9}, [9]),
    "bistable": ({"x": "x * (x - 1) * (k - x)"}, [1.01], {"k": 3}, [3]),
    "late switch": ({"x": "k * (t > 1e6) - x"}, [0], {"k": 3}, [3]),
    "fading input": ({"x": "exp(-k * t)"}, [0], {"k": 0.5}, [2]),
    "threshold": ({"x": "1 + k * (x > 0.5) - x"}, [0], {"k": 3}, [4]),
    "at rest": ({"x": "k - x"}, [3], {"k": 3}, [3]),
}


@pytest.mark.parametrize(("equations", "start", "values", "expected"), RESTING.values(), ids=RESTING)
def test_steady_states(equations, start, values, expected):
    case = Case(equations, start, values)
    close(case.states([INF]), expected, rtol=1e-7)
    case.check_slopes([1, INF])


def test_robertsons_reactions_run_to_their_end():
    case = SMOOTH["robertson"][0]
    close(case.states([INF]), [0, 0, 1])
    close(case.slopes([INF])[0, 2], [0, 0, 0, 1, 1, 1], atol=1e-6)


def test_settling_comes_before_the_start_and_its_events():
    events = ({"at": ["0"], "add": {"A": "on"}}, {"when": "C > 0.1", "set": {"C": "0"}})
    case = Case(BINDING, [1, 2, 0], {"on": 2, "off": 2}, {0: 3}, before=0, events=events)
    settled = np.array(RESTING["conserved"][3])
    close(case.states([-1, 0]), [settled, settled + np.array([2, 0, 0])])
    case.check_slopes([-1, 0, 0.3, INF])
    close(Case({"x": "u + (t >= 5) + t - x"}, [0], levels={5: 0}, before=2).states([5]), 7)


@pytest.mark.parametrize(
    ("equations", "start"),
    [
        ({"x": "1e-20", "y": "1 - y"}, [1, 0]),
        ({"x": "1 / (1 + t)"}, [1]),
        ({"x": "-x^2", "y": "x"}, [1, 0]),
        ({"x": "1e-12 - x", "y": "x"}, [1, 1]),
        ({"x": "y", "y": "-x"}, [1, 0]),
        ({"x": "max(0, sin(t) - 0.99) - x"}, [0]),
        ({"x": "x"}, [1]),
        (RING, [1, 2, 3]),
    ],
    ids=str,
)
def test_drifts_and_oscillations_are_not_steady(equations, start):
    with pytest.raises(SolverError, match="no steady state"):
        Case(equations, start, {"a": 10, "d": 1}).states([INF], tolerance=1e-4)


@pytest.mark.parametrize(
    ("equations", "cause"),
    [
        ({"x": "x^2", "y": "0"}, "blows up at t = 1"),
        ({"x": "1 / (y - 1)", "y": "0"}, "no finite value"),
        ({"x": "t > unknown", "y": "0"}, "no finite value"),
        ({"x": "1e6 * y", "y": "-1e6 * x"}, "too fast"),
    ],
)
def test_failures_name_their_cause(equations, cause):
    with pytest.raises(SolverError, match=cause):
        Case(equations, [1, 1], {"unknown": math.nan}).states([50])


def test_the_mesh_holds_each_switch_and_resolves_a_pulse():
    case = Case({"x": "u + (t > 0.3) + exp(-(100 * (t - 7))^2) - x"}, [0], levels={0.1: 1, 2.7: 0})
    mesh = step_times(case.system, case.conditions, 1e3, case.start, case.values)
    assert {0.1, 0.3, 2.7, 1e3} <= {*mesh}
    assert (mesh[0], mesh[-1]) == (0.1, 1e3)
    assert 3 <= (np.abs(mesh - 7) < 0.02).sum() < len(mesh) < 300
