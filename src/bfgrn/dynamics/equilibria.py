"""Steady states, by Newton's method from many starts at once."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from bfgrn.dynamics.circuit import Circuit
from bfgrn.dynamics.expressions import TIME
from bfgrn.messages import BfgrnError

SAME = 1e-4  # states this close, in units of the genes' sizes, are one
MOST_ROUNDS = 12
QUIET_ROUNDS = 2  # rounds in a row that find nothing new end the search
MOST_STATES = 600  # genes times cells


class Field:
    """A circuit's rates as a function of flat states [..., S], each gene in units of its size."""

    def __init__(self, circuit: Circuit, parameters: np.ndarray | None = None) -> None:
        """`parameters` [n, P] are the values it will be used with, if not the circuit's own."""
        self.system, self.inputs = circuit.system, circuit.inputs[0]
        self.shape = circuit.start.shape[1:]
        self.scale = np.tile(circuit.scale, self.shape[0])
        self.is_absent = self.system.knocked_out(self.inputs).ravel()
        # Amounts cannot be negative, and the mirror images that even Hill terms have there mean nothing.
        self.is_amount = circuit.is_of_amounts(
            self.system.values()[None] if parameters is None else parameters
        )
        if any(rate.has(TIME) for rate in self.system.rates.expressions):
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
            linear = self.system.rates.linearise(0.0, self.unscaled(states), parameters, self.inputs)
            rates = linear.value.reshape(states.shape) / self.scale
            jacobian = linear.by_state() * self.scale / self.scale[:, None]
        if self.is_absent.any():  # a gene that is knocked out stays at 0, as if it decayed
            rates, jacobian = rates - self.is_absent * states, jacobian - np.diag(self.is_absent * 1.0)
        return (
            rates,
            jacobian,
            linear.by_parameter.reshape(*states.shape, len(parameters)) / self.scale[:, None],
        )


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
        chunks = np.array_split(
            guesses.reshape(len(guesses), -1), 1 + guesses.size * cells * genes // 5_000_000
        )
        result.states = distinct(
            np.vstack([result.states, *(_newton(field, chunk, parameters) for chunk in chunks)])
        )
        result.found_by_round.append(len(result.states))
        _refuse_continuum(field, result.states[-50:], parameters)
    result.states = result.states[np.lexsort(result.states.round(6).T[::-1])]
    result.eigenvalues = np.linalg.eigvals(np.nan_to_num(field.linearise(result.states, parameters)[1]))
    return result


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
    found, nudge = [states[:0]], 1e-13 * np.eye(states.shape[1])
    for _ in range(60):
        rates, jacobian, _ = field.linearise(states, parameters)
        jacobian, rates = np.nan_to_num(jacobian), np.nan_to_num(rates, nan=1e100)
        speed = np.abs(jacobian).max(axis=2, keepdims=True) + 1e-100
        with np.errstate(all="ignore"):
            steps = -np.linalg.solve(jacobian / speed - nudge, rates[..., None] / speed)[..., 0]
        size = np.maximum(np.abs(states).max(axis=1), 1)
        length = np.abs(steps).max(axis=1) / size
        is_done = (length < 1e-9) | (np.abs(rates / speed[..., 0]).max(axis=1) < 1e-14)
        found.append(states[is_done])
        going = ~is_done & (size < 1e8) & np.isfinite(length)
        states = states[going] + steps[going] * np.minimum(1, 0.5 / length[going, None])
        states = np.maximum(states, 0) if field.is_amount else states
        if not len(states):
            break
    return np.vstack(found)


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
