"""Residuals between a cloud of particles and measured snapshots.

Rough matching compares means, spreads and covariances. Fine matching compares characteristic functions,
E[exp(i ω·y)], at a few frequencies ω. Measurement noise multiplies these by exp(−Σ ω²σ²/2), so it needs no
sampling. Whitened by their covariance, the residuals are standard normal if the model holds.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from bfgrn.data.populations import Snapshot
from bfgrn.estimate.particles import Particles

FREQUENCIES = 12  # for each measured output
MOST_FREQUENCIES = 96
LOWEST, HIGHEST = 0.3, 5.0  # in radians per standard deviation of the snapshot
RIDGE = 5e-4  # features that vary less than this are too far from normal to be weighted up


def normal_draws(count: int, genes: int, seed: int) -> Tensor:
    """[count, genes] of quasi-random standard normal points, in opposite pairs."""
    uniform = SobolEngine(genes, scramble=True, seed=seed).draw(-(-count // 2), dtype=torch.float64)
    half = torch.special.ndtri(uniform.clamp(1e-6, 1 - 1e-6))
    half = half / half.square().mean(0).sqrt()
    return torch.stack([half, -half], 1).flatten(0, 1)[:count]


def initial_draws(shapes: Tensor, count: int, seed: int) -> Tensor:
    """Standardised initial cells [count, G]: from `shapes` [n, G], and normal where that is NaN."""
    draws = normal_draws(count, shapes.shape[1], seed).to(shapes)
    if not len(shapes):
        return draws
    order = torch.randperm(len(shapes), generator=torch.Generator().manual_seed(seed))
    own = shapes[order[torch.arange(count) % len(shapes)]]
    return torch.where(own.isnan(), draws, own)


@dataclass
class _Target:
    """One snapshot, on its own measured outputs and about its own mean."""

    at: tuple[int, slice, int]  # its time, every start, and its condition
    columns: Tensor
    centre: Tensor
    cells: Tensor
    replicates: Tensor
    frequencies: Tensor  # [O, K]
    mean: Tensor  # [2K]
    covariance: Tensor  # [2K, 2K]
    whitening: Tensor

    def particles(self, seen: Tensor) -> Tensor:
        return seen[self.at][..., self.columns] - self.centre


class Matching:
    """`seen` is [T, B, Q, M, O], the noise-free outputs of the particles, and `noise` is [B, O]."""

    def __init__(self, cloud: Particles, snapshots: list[Snapshot], seed: int) -> None:
        pooled = torch.cat([snapshot.values for snapshot in snapshots])
        self.spread = (pooled - pooled.nanmean(0)).square().nanmean(0).sqrt()
        self.spread = torch.maximum(self.spread, 1e-3 * pooled.abs().nanmean(0)).clamp(min=1e-100)
        self.targets = [
            self._target(cloud, snapshot, seed + index) for index, snapshot in enumerate(snapshots)
        ]

    def rough(self, seen: Tensor, noise: Tensor) -> Tensor:
        """[B, R]. A model that is far off pays only logarithmically, so that no one snapshot rules."""
        residuals = []
        for target in self.targets:
            spread = self.spread[target.columns]
            blur = (noise[:, target.columns] / spread).square()
            model = _moments(target.particles(seen) / spread, blur)
            residuals.append(torch.asinh(model - _moments(target.cells / spread, 0 * blur[0])))
        return torch.cat(residuals, 1)

    def fine(self, seen: Tensor, noise: Tensor, are_nudges: bool = False) -> Tensor:
        """[B, R]. With `are_nudges`, the clouds differ so little from the first that its slopes serve for all."""
        residuals = []
        for target in self.targets:
            particles, frequencies = target.particles(seen), target.frequencies
            waves = (_nudged_waves if are_nudges else _waves)(particles, frequencies)
            fading = torch.exp(-noise[:, target.columns].square() @ frequencies.square() / 2)
            residuals.append((waves * fading.repeat(1, 2) - target.mean) @ target.whitening)
        return torch.cat(residuals, 1)

    def reweigh(self, seen: Tensor, noise: Tensor) -> None:
        """Whiten with the first start's cloud. Data alone would bias the fit, and it alone heed outliers too much."""
        generator = torch.Generator().manual_seed(0)
        for target in self.targets:
            particles = target.particles(seen)[0]
            blur = noise[0, target.columns] * torch.randn(particles.shape, generator=generator).to(particles)
            model = _features((particles + blur).nan_to_num(), target.frequencies).T.cov()
            ridge = RIDGE * torch.eye(len(model)).to(model)
            covariance = (0.75 * model + 0.25 * target.covariance + ridge) / len(target.cells)
            target.whitening = torch.linalg.cholesky(covariance).inverse().T

    def expected_squares(self) -> float:
        """The sum of squares of `fine` that sampling of cells alone gives. The ridge keeps it below their number."""
        return sum(
            (t.whitening * (t.covariance @ t.whitening)).sum().item() / len(t.cells) for t in self.targets
        )

    def by_replicate(self, count: int) -> Tensor:
        """[count, R]: how far each replicate pulls the residuals from where the others alone would put them."""
        pulls = []
        for target in self.targets:
            centred = _features(target.cells, target.frequencies) - target.mean
            sums = centred.new_zeros(count, centred.shape[1]).index_add_(0, target.replicates, centred)
            pulls.append(sums / len(centred) @ target.whitening)
        return torch.cat(pulls, 1)

    def _target(self, cloud: Particles, snapshot: Snapshot, seed: int) -> _Target:
        columns = snapshot.values[0].isfinite().nonzero()[:, 0]
        cells = snapshot.values[:, columns]
        centre, width = cells.mean(0), torch.maximum(cells.std(0), 0.03 * self.spread[columns])
        frequencies = _frequencies(len(columns), seed).to(cells) / width[:, None]
        features = _features(cells - centre, frequencies)
        at = (cloud.times.index(snapshot.time), slice(None), snapshot.condition)
        covariance = features.T.cov()
        mean, replicates = features.mean(0), snapshot.replicates
        return _Target(
            at, columns, centre, cells - centre, replicates, frequencies, mean, covariance, covariance
        )


def _frequencies(outputs: int, seed: int) -> Tensor:
    """[O, K]: from slow to fast, along each output in turn and, for every other one, along a mix with a second."""
    count = max(min(FREQUENCIES * outputs, MOST_FREQUENCIES), 4 * outputs)
    generator, index = torch.Generator().manual_seed(seed), torch.arange(count)
    directions = torch.eye(outputs)[index % outputs]
    partners = (index + torch.randint(1, max(outputs, 2), (count,), generator=generator)) % outputs
    mixing = torch.randn(count, generator=generator) * (index // outputs % 2) * (outputs > 1)
    directions = directions + mixing[:, None] * torch.eye(outputs)[partners]
    lengths = torch.logspace(math.log10(LOWEST), math.log10(HIGHEST), count)
    return (directions * (lengths / directions.norm(dim=1))[:, None]).T


def _features(cells: Tensor, frequencies: Tensor) -> Tensor:
    phases = cells @ frequencies
    return torch.cat([phases.cos(), phases.sin()], -1)


def _waves(clouds: Tensor, frequencies: Tensor) -> Tensor:
    """[B, 2K]: the mean features of each of `clouds` [B, M, O]."""
    phases = clouds @ frequencies
    return torch.cat([phases.cos().mean(1), phases.sin().mean(1)], 1)


def _nudged_waves(clouds: Tensor, frequencies: Tensor) -> Tensor:
    """`_waves` to first order about the first cloud, which takes a matrix product in place of many sines."""
    first = _features(clouds[0], frequencies)
    slopes = (clouds - clouds[0]).mT.flatten(0, 1) @ first.roll(frequencies.shape[1], 1) / len(first)
    change = slopes.unflatten(0, (len(clouds), -1)) * torch.cat([-frequencies, frequencies], 1)
    return first.mean(0) + change.sum(1)


def _moments(cells: Tensor, blur: Tensor) -> Tensor:
    """The means, standard deviations and covariances of [..., n, O], with the variances `blur` added."""
    mean = cells.mean(-2)
    centred = cells - mean[..., None, :]
    covariance = centred.mT @ centred / cells.shape[-2]
    above = torch.triu_indices(cells.shape[-1], cells.shape[-1], 1)
    deviation = (covariance.diagonal(dim1=-2, dim2=-1) + blur).sqrt()
    return torch.cat([mean, deviation, covariance[..., above[0], above[1]] / cells.shape[-1]], -1)
