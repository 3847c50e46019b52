"""Priors that keep the shape of the real one and lose its meaning."""

from dataclasses import replace

import numpy as np

from bfgrn.io.priors import Prior

SWAPS_PER_EDGE = 10


def shuffled(prior: Prior, seed: int) -> Prior:
    """`prior` rewired at random. Each gene keeps its degrees at every level, and each pathway its size."""
    rng = np.random.default_rng(seed)
    if prior.grn is not None:
        prior = replace(prior, grn=_rewired(prior.grn, rng, loops=False))
    if prior.ppi is not None:
        once = _rewired(prior.ppi[:, prior.ppi[0] < prior.ppi[1]], rng, loops=False, directed=False)
        prior = replace(prior, ppi=np.hstack([once, once[::-1]]))
    if prior.membership is not None:
        prior = replace(prior, membership=_rewired(prior.membership, rng, loops=True))
    return prior


def _rewired(pairs: np.ndarray, rng: np.random.Generator, loops: bool, directed: bool = True) -> np.ndarray:
    """Turn a→b and c→d into a→d and c→b, many times, unless that repeats an edge or makes a loop."""

    def key(source: int, target: int) -> tuple[int, int]:
        return (source, target) if directed or source < target else (target, source)

    edges = [(source, target) for source, target in pairs.T.tolist()]
    present = set(edges)
    for _ in range(SWAPS_PER_EDGE):
        partners, flips = rng.permutation(len(edges)).tolist(), rng.integers(2, size=len(edges)).tolist()
        for first, (second, flip) in enumerate(zip(partners, flips, strict=True)):
            (a, b), (c, d) = edges[first], edges[second]
            if flip and not directed:
                c, d = d, c
            new = key(a, d), key(c, b)
            if new[0] in present or new[1] in present or (not loops and (a in (b, d) or c in (b, d))):
                continue
            present -= {edges[first], edges[second]}
            present.update(new)
            edges[first], edges[second] = new
    return np.array(edges, dtype=np.int64).reshape(-1, 2).T
