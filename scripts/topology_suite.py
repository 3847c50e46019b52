"""Simulated networks for task=topology: wirings × kinetics × assays, each drawn from a seed."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans2

from bfgrn.systems.system import System

STEP = 0.01
CELLS = 1500


@dataclass
class Case:
    """A table of measurements, the settings that read it, and the edges that made it."""

    table: pd.DataFrame
    edges: pd.DataFrame
    data: dict = field(default_factory=dict)
    task: dict = field(default_factory=dict)


# A wiring is a list of (source, target, sign), the genes that start high, and the time that it needs.
def cascade(rng):
    size = rng.integers(12, 19)
    edges = [(a, b, 1) for a, b in pairwise(range(size))]
    return [*edges, (size - 1, 0, -1)], [0], 0.85 * size


def mixed_cascade(rng):
    size = rng.integers(7, 12)
    signs = rng.choice([1, -1], size - 1, p=[0.6, 0.4])
    # The chain rests with its first gene off, which then comes on.
    is_high = np.r_[False, np.cumprod(signs) < 0]
    return [(a, a + 1, sign) for a, sign in enumerate(signs)], np.flatnonzero(is_high), 0.9 * size


def cycle(rng):
    size = rng.integers(4, 8)
    signs = rng.choice([1, -1], size)
    signs[-1] *= -signs.prod()
    edges = [(a, (a + 1) % size, sign) for a, sign in enumerate(signs)]
    is_high = np.r_[False, np.cumprod(signs[:-1]) < 0]
    edges += [(rng.integers(size), size + k, rng.choice([1, -1])) for k in range(2)]
    return edges, np.flatnonzero(is_high), 1.8 * size


def branches(rng):
    stem, fates = rng.integers(2, 4), rng.integers(2, 4)
    rivals = range(stem, stem + fates)
    edges = [(a, b, 1) for a, b in pairwise(range(stem))]
    for rival in rivals:
        edges += [(stem - 1, rival, 1), (rival, rival, 1), (rival, rival + fates, 1)]
        edges += [(rival, other, -1) for other in rivals if other != rival]
        edges += [(rival + fates * rng.integers(2), 0, -1)]
    return edges, [0], stem + 4.0


def rivals(rng):
    size = rng.integers(6, 10)
    edges = set()
    for gene in range(size):
        other = rng.choice(np.delete(np.arange(size), gene))
        edges |= {(other, gene, -1), *([(gene, other, -1)] if rng.random() < 0.6 else [])}
    return sorted(edges), [], 5.0


def tangle(rng):
    size = rng.integers(8, 16)
    edges = []
    for gene in range(size):
        sources = rng.choice(size, rng.integers(1, 4), replace=False)
        edges += [(source, gene, 1 if source == gene else rng.choice([1, -1])) for source in sources]
    return edges, np.flatnonzero(rng.random(size) < 0.4), 7.0


def circuit(edges, kinetics, rng):
    """Any activator turns a gene on and any inhibitor off. With `protein`, a hidden protein does the regulating."""
    size = 1 + max(max(source, target) for source, target, _ in edges)
    equations = {}
    for gene in range(size):
        read, power = ("p", 8) if kinetics == "protein" else ("g", 4)
        terms = {1: [], -1: []}
        for source, _, sign in (edge for edge in edges if edge[1] == gene):
            terms[sign].append(f"inhibit({rng.uniform(0.9, 1.2):.2f} * {read}{source}, {power})")
        on = [f"(1 - {' * '.join(terms[1])})"] if terms[1] else []
        rate = rng.uniform(3, 10) if kinetics == "protein" else rng.uniform(0.7, 1.5)
        equations[f"g{gene}"] = f"{rate:.2f} * ({' * '.join(['2', *on, *terms[-1]])} - g{gene})"
    if kinetics == "protein":
        equations |= {
            f"p{gene}": f"{rng.uniform(0.8, 1.2):.2f} * (g{gene} - p{gene})" for gene in range(size)
        }
    return System(equations), size


def noisy_paths(system, start, end, noise, rng):
    """[steps, cells, states] by Euler–Maruyama, with noise that grows as the root of the amount."""
    states, none = [start], np.zeros(0)
    for _ in range(round(end / STEP)):
        now = states[-1]
        drift = system.rates(0.0, now[:, None], none, none)[:, 0]
        states.append(np.abs(now + STEP * drift + noise * np.sqrt(STEP * now) * rng.normal(size=now.shape)))
    return np.array(states)


def make_case(wiring, kinetics, assay, seed):
    rng = np.random.default_rng([seed, *f"{wiring.__name__} {kinetics} {assay}".encode()])
    edges, high, end = wiring(rng)
    system, size = circuit(edges, kinetics, rng)
    copies = len(system.genes) // size
    noise = np.repeat([0.8, 0.25], size) if kinetics == "protein" else 0.2
    if assay.endswith("tracks"):
        series, points = (10, 8) if assay == "coarse tracks" else (5, 80)
        paths = noisy_paths(system, np.tile(rng.uniform(0, 2, (series, size)), copies), 8, noise / 3, rng)
        step, cell = (
            part.ravel() for part in np.meshgrid(np.linspace(0, 800, points, dtype=int), range(series))
        )
        values = paths[step, cell, :size] + rng.normal(0, 0.1, (len(step), size))
        keys = {"series": cell, "time": step * STEP}
    else:
        start = np.tile(np.where(np.isin(range(size), high), 2.0, 0.02), (300, copies))
        paths = noisy_paths(system, start, end, noise, rng)[..., :size]
        step, cell = rng.integers(len(paths), size=CELLS), rng.integers(300, size=CELLS)
        if assay == "counts":
            step = rng.choice(np.linspace(0, len(paths) - 1, 8, dtype=int), CELLS)
        values, keys = paths[step, cell], {"time": step * STEP}
        if assay == "counts":
            depth = rng.uniform(1, 5) * rng.lognormal(0, 0.4, (CELLS, 1))
            values = rng.poisson(depth * values * rng.gamma(5, 0.2, values.shape))
        else:
            keys = pseudotimes(paths, step, cell, 3 if wiring in (branches, rivals, tangle) else 1, rng)
        if assay == "dropouts":
            values = values * (rng.random(values.shape) > 0.3)
    genes = [f"g{gene}" for gene in range(size)]
    table = pd.concat([pd.DataFrame(keys), pd.DataFrame(values, columns=genes)], axis=1)
    truth = pd.DataFrame([(genes[a], genes[b], s) for a, b, s in edges], columns=["source", "target", "sign"])
    return Case(table, truth, {"time_key": [key for key in keys if key != "series"]})


def pseudotimes(paths, step, cell, count, rng):
    """A column for each cluster of fates. The clock is warped and blurred, as an inferred one is."""
    fate = kmeans2(paths[-100:].mean(axis=0), count, minit="++", rng=rng)[1][cell]
    clock = (step / len(paths)) ** rng.uniform(0.6, 1.2) + rng.normal(0, 0.02, len(step))
    return {f"pseudotime{k}": np.where(fate == k, clock, np.nan) for k in np.unique(fate)}


def suite(seed):
    """(name, case) for every wiring, kinetics and assay. Seeds 0 and 1 served to choose the defaults."""
    for wiring in (cascade, mixed_cascade, cycle, branches, rivals, tangle):
        for kinetics in ("protein", "direct"):
            for assay in ("pseudotime", "dropouts", "counts", "coarse tracks", "fine tracks"):
                yield (wiring.__name__, kinetics, assay), make_case(wiring, kinetics, assay, seed)
