"""Steady states, by Newton's method from many starts at once."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from bfgrn.data.memory import require_memory
from bfgrn.messages import BfgrnError
from bfgrn.solve.circuit import Circuit
from bfgrn.systems.expressions import TIME
from bfgrn.systems.formula import Linearisation
from bfgrn.systems.system import System

SAME = 1e-4  # states this close, in units of the genes' sizes, are one
MOST_ROUNDS = 12
QUIET_ROUNDS = 2  # rounds in a row that find nothing new end the search
MOST_STATES = 600  # genes times cells
CHUNK = 500_000  # entries of the Jacobians that are solved together


class Field:
    """A circuit's rates as a function of flat states [..., S], each gene in units of its size."""

    def __init__(self, circuit: Circuit, parameters: np.ndarray | None = None) -> None:
        """`parameters` [n, P] are the values it will be used with, if not the circuit's own."""
        self.system, self.inputs = circuit.system, circuit.inputs[0]
        self.shape = circuit.start.shape[1:]
        self.scale = np.tile(circuit.scale, self.shape[0])
        self.is_absent = self.system.knocked_out(self.inputs)  # [C, G]
        # Amounts cannot be negative, and the mirror images that even Hill terms have there mean nothing.
        self.is_amount = circuit.is_of_amounts(
            self.system.values()[None] if parameters is None else parameters
        )
        if depends_on_time(self.system):
            raise BfgrnError(
                "The equations depend on t, so the system has no steady states. Write a constant in its place."
            )
        if len(self.scale) > MOST_STATES:
            raise BfgrnError(
                f"The tissue has {len(self.scale)} states, and this search takes {MOST_STATES}. Use fewer cells."
            )

    def unscaled(self, states: np.ndarray) -> np.ndarray:
        """[..., C, G], in the user's units."""
        return (states * self.scale).reshape(*states.shape[:-1], *self.shape)

    def linearise(
        self, states: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rates [..., S], their Jacobian [..., S, S] and their derivatives by the parameters [..., S, P]."""
        with np.errstate(all="ignore"):
            linear = self._by_cell(states, parameters)
            by_parameter = linear.by_parameter / self.scale.reshape(*self.shape, 1)
            return (
                linear.value.reshape(states.shape),
                linear.by_state(),
                by_parameter.reshape(*states.shape, len(parameters)),
            )

    def newton_steps(self, states: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps from `states` [n, S], and the rates there, each over the sum of its slopes' sizes."""
        with np.errstate(all="ignore"):
            # Rows are cleaned and balanced cell by cell, before they are spread over the whole Jacobian.
            linear = self._by_cell(states, parameters)
            own, by_mean, signals = map(_finite, (linear.by_gene, linear.by_mean, linear.signal_by_gene))
            sent = linear.averaging @ np.einsum("...g->...", np.abs(signals))
            speed = np.einsum("...g->...", np.abs(own)) + np.einsum("...rk,...k->...r", np.abs(by_mean), sent)
            speed = speed[..., None] + 1e-100
            linear.by_gene = own / speed - 1e-13 * np.eye(self.shape[1])
            linear.by_mean, linear.signal_by_gene = by_mean / speed, signals
            rates = (_finite(linear.value, 1e100) / speed[..., 0]).reshape(states.shape)
            return -np.linalg.solve(linear.by_state(), rates[..., None])[..., 0], rates

    def _by_cell(self, states: np.ndarray, parameters: np.ndarray) -> Linearisation:
        """The rates and their slopes by the state, in units of the genes' sizes."""
        linear = self.system.rates.linearise(0.0, self.unscaled(states), parameters, self.inputs)
        scale = self.scale[: self.shape[1]]
        linear.value = linear.value / scale
        linear.by_gene = linear.by_gene * (scale / scale[:, None])
        linear.by_mean, linear.signal_by_gene = linear.by_mean / scale[:, None], linear.signal_by_gene * scale
        if self.system.dosed:  # a gene that is knocked out stays at 0, as if it decayed
            linear.value -= self.is_absent * states.reshape(linear.value.shape)
            linear.by_gene -= self.is_absent[..., None] * np.eye(len(scale))
        return linear


@dataclass
class Equilibria:
    states: np.ndarray  # [K, S], scaled
    eigenvalues: np.ndarray  # [K, S]
    found_by_round: list[int]  # how many were known after each round

    @property
    def is_stable(self) -> np.ndarray:
        return fails_to_decay(self.eigenvalues).sum(axis=1) == 0

    @property
    def is_complete(self) -> bool:
        """Whether the last rounds of fresh starts found nothing new."""
        last = self.found_by_round[-QUIET_ROUNDS - 1 :]
        return len(last) > QUIET_ROUNDS and last[0] == last[-1]


def find_equilibria(
    field: Field, parameters: np.ndarray, starts: int, seed: int, rounds: int = MOST_ROUNDS
) -> Equilibria:
    random, (cells, genes) = np.random.default_rng(seed), field.shape
    require_memory(16.0 * starts * cells * genes, "The search", "analysis.starts")
    result = Equilibria(np.zeros((0, cells * genes)), np.zeros((0, cells * genes)), [])
    while len(result.found_by_round) < rounds and not result.is_complete:
        # Near the genes' usual sizes, and now and then far from them; some with all cells alike.
        guesses = random.uniform(0 if field.is_amount else -2.5, 2.5, (starts, cells, genes))
        guesses[::4] *= random.lognormal(0, 2, guesses[::4, :1].shape)
        guesses[::3] = guesses[::3, :1]
        if cells > 1 and len(result.states):
            # A tissue's states are made of a few kinds of cell, so known states are changed a cell or two at a time.
            known = result.states.reshape(-1, cells, genes)
            mixed = known[random.integers(len(known), size=starts)]
            is_swapped = random.random((starts, cells)) < 1.5 / cells
            mixed[is_swapped] = random.choice(known.reshape(-1, genes), is_swapped.sum())
            guesses = np.concatenate([guesses, mixed])
        chunks = np.array_split(guesses.reshape(len(guesses), -1), 1 + guesses.size * cells * genes // CHUNK)
        result.states = distinct(
            np.vstack([result.states, *(_newton(field, chunk, parameters) for chunk in chunks)])
        )
        result.found_by_round.append(len(result.states))
        _refuse_continuum(field, result.states[-50:], parameters)
    result.states = result.states[np.lexsort(result.states.round(6).T[::-1])]
    result.eigenvalues = np.linalg.eigvals(np.nan_to_num(field.linearise(result.states, parameters)[1]))
    return result


def depends_on_time(system: System) -> bool:
    return any(rate.has(TIME) for rate in system.rates.expressions)


def fails_to_decay(eigenvalues: np.ndarray) -> np.ndarray:
    """A neutral oscillation counts too, so that rounding does not decide its stability."""
    return eigenvalues.real >= -1e-9 * np.abs(eigenvalues)


def distinct(states: np.ndarray) -> np.ndarray:
    """The first of each cluster of states that are the same."""
    states = states[np.sort(np.unique((states / SAME * 10).round(), axis=0, return_index=True)[1])]
    repeats = KDTree(states).query_pairs(SAME, p=np.inf, output_type="ndarray")[:, 1]
    return np.delete(states, repeats, axis=0)


def _newton(field: Field, states: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """The steady states that `states` [n, S] lead to. Starts that lead nowhere are dropped."""
    found = [states[:0]]
    # Starts that seem stuck are kept going: in a tissue, they find the rare states.
    for _ in range(60):
        steps, rates = field.newton_steps(states, parameters)
        size = np.maximum(np.abs(states).max(axis=1), 1)
        length = np.abs(steps).max(axis=1) / size
        is_done = (length < 1e-9) | (np.abs(rates).max(axis=1) < 1e-14)
        found.append(states[is_done])
        going = ~is_done & (size < 1e8) & np.isfinite(length)
        states = states[going] + steps[going] * np.minimum(1, 0.5 / length[going, None])
        states = np.maximum(states, 0) if field.is_amount else states
        if not len(states):
            break
    return np.vstack(found)


def _finite(values: np.ndarray, fill: float = 0.0) -> np.ndarray:
    return values if np.isfinite(values).all() else np.nan_to_num(values, nan=fill)


def _refuse_continuum(field: Field, states: np.ndarray, parameters: np.ndarray) -> None:
    if len(states) < 20:
        return
    jacobian = np.nan_to_num(field.linearise(states, parameters)[1])
    singular = np.linalg.svd(
        jacobian / (np.abs(jacobian).max(axis=2, keepdims=True) + 1e-100), compute_uv=False
    )
    if np.mean(singular[:, -1] < 1e-7) > 0.5:
        raise BfgrnError(
            "The steady states form a continuum, as they do when a total amount is conserved. "
            "Write one gene as that total minus the others, and remove its equation."
        )
