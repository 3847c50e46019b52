"""Vector fields in gene space, and the flow of cells along them.

Time is a `stage`, the interval between two snapshots of one condition, and a `phase` from 0 to 1 within it.
A field maps cells [cells, genes], stage and phase to d(cells)/d(phase). Stage and phase are [cells], or [1]
where all cells share them.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bfgrn.bfreg.network.backbone import Backbone
from bfgrn.bfreg.network.layers import mix

VectorField = Callable[[Tensor, Tensor, Tensor], Tensor]


class TimeCode(nn.Module):
    """The first layer of the hypernetwork: stage and phase → [cells, size]."""

    def __init__(self, stages: int, size: int) -> None:
        super().__init__()
        self.of_stage = nn.Parameter(torch.randn(stages, size))
        self.of_phase = nn.Parameter(torch.randn(size))

    def forward(self, stage: Tensor, phase: Tensor) -> Tensor:
        return functional.silu(self.of_stage[stage] + (2 * phase[:, None] - 1) * self.of_phase) / 2


class Hypernetwork(nn.Module):
    """σ(H W(t) + b(t)) U(t) for each gene: states H [genes, width, cells] → velocities [cells, genes]."""

    def __init__(self, genes: int, width: int, stages: int, size: int) -> None:
        super().__init__()
        self.code = TimeCode(stages, size)
        self.mixing = nn.Linear(size, width * width)
        self.bias = nn.Linear(size, genes * width)
        self.readout = _zeroed(nn.Linear(size, genes * width))
        self.drift = _zeroed(nn.Linear(size, genes))

    def forward(self, hidden: Tensor, stage: Tensor, phase: Tensor) -> Tensor:
        code = self.code(stage, phase)

        def made_by(layer: nn.Linear) -> Tensor:
            """[any, width, cells]"""
            return torch.addmm(layer.bias[:, None], layer.weight, code.T).unflatten(0, (-1, hidden.shape[1]))

        mixing, bias, readout = made_by(self.mixing), made_by(self.bias), made_by(self.readout)
        if len(code) == 1:
            mixed = mix(mixing[..., 0].T.expand(len(hidden), -1, -1), hidden)
        else:
            mixed = (hidden[:, :, None] * mixing).sum(1)
        return (functional.silu(mixed.add_(hidden).add_(bias)) * readout).sum(1).T + self.drift(code)


def level_count(backbone: Backbone) -> int:
    return max(1, len(backbone.graphs) + (backbone.pathway_level is not None))


def piecewise_states(backbone: Backbone, cells: Tensor, phase: Tensor) -> Tensor:
    """The states after the first level early in a stage, after the second next, and so on."""
    count = level_count(backbone)
    piece = (phase * count).long()
    hidden = backbone.embedding(cells)
    for number, level in enumerate(backbone.graphs):
        hidden = torch.where(piece >= number, level(hidden), hidden)
    if backbone.pathway_level is not None:
        hidden = torch.where(piece >= count - 1, backbone.pathway_level(hidden)[0], hidden)
    return hidden


class MlpField(nn.Module):
    """The baseline MLP, in which every gene reads every other."""

    def __init__(self, genes: int, stages: int, size: int) -> None:
        super().__init__()
        self.code = TimeCode(stages, size)
        self.first = nn.Linear(genes, size)
        self.rest = nn.Sequential(
            nn.SiLU(), nn.Linear(size, size), nn.SiLU(), _zeroed(nn.Linear(size, genes))
        )

    def forward(self, cells: Tensor, stage: Tensor, phase: Tensor) -> Tensor:
        return self.rest(self.first(cells) + self.code(stage, phase))


class SeparateField(nn.Module):
    """The baseline MLP(S): one MLP for each gene, which reads that gene alone."""

    def __init__(self, genes: int, stages: int, size: int) -> None:
        super().__init__()
        self.code = TimeCode(stages, size)
        self.slope, self.shift = (nn.Parameter(torch.randn(genes, size)) for _ in range(2))
        self.readout = _zeroed(nn.Linear(size, genes * size))

    def forward(self, cells: Tensor, stage: Tensor, phase: Tensor) -> Tensor:
        readout = self.readout(self.code(stage, phase)).unflatten(1, self.slope.shape)
        return (functional.silu(cells[..., None] * self.slope + self.shift) * readout).mean(2)


def advance(
    field: VectorField, cells: Tensor, stage: int, phases: tuple[float, float], steps: int, pieces: int = 1
) -> Tensor:
    """Carry `cells` from one phase of a stage to another, earlier or later, in fixed steps of RK4.

    Fixed steps make a cell's path independent of the others in its batch. The field may jump between its
    `pieces`, so no step crosses from one to the next.
    """
    from torchdiffeq import odeint

    low, high = sorted(phases)
    cuts = [low, *(k / pieces for k in range(1, pieces) if low < k / pieces < high), high]
    stages = torch.full((1,), stage, device=cells.device)
    for start, end in pairwise(cuts if phases[0] < phases[1] else cuts[::-1]):
        if abs(end - start) < 1e-5:
            continue

        def velocity(phase: Tensor, state: Tensor, ends: tuple[float, float] = (start, end)) -> Tensor:
            return field(state, stages, phase.clamp(min(ends) + 1e-6, max(ends) - 1e-6)[None])

        grid = torch.linspace(start, end, math.ceil(abs(end - start) * steps) + 1, device=cells.device)
        cells = odeint(velocity, cells, grid, method="rk4")[-1]
    return cells


def with_log_density(field: VectorField) -> VectorField:
    """The field on [cells, genes + 1], whose last column follows d log p/dt = −tr(∂f/∂x), exactly."""

    def extended(state: Tensor, stage: Tensor, phase: Tensor) -> Tensor:
        with torch.enable_grad():
            cells = state[:, :-1].detach().requires_grad_()
            velocity = field(cells, stage, phase)
            slopes = [
                torch.autograd.grad(velocity[:, gene].sum(), cells, retain_graph=True)[0][:, gene]
                for gene in range(cells.shape[1])
            ]
        return torch.column_stack([velocity.detach(), -torch.stack(slopes).sum(0)])

    return extended


def bridge(start: Tensor, end: Tensor, phase: Tensor, moments: Tensor, keep: float) -> tuple[Tensor, Tensor]:
    """Where a cell is at `phase` [cells, 1] on its way from `start` to `end`, and its velocity there.

    A straight path averages the noise of its two ends, so the population narrows on the way. Each gene is
    widened again by the share `keep` of the variance so lost; at 1, its standard deviation moves linearly.
    `moments` [cells, 3, genes] are those of the centred pairs: both standard deviations and the covariance.
    """
    first, last, covariance = moments.unbind(1)
    spread = first.lerp(last, phase) + 1e-3
    lost = 2 * keep * (first * last - covariance) / spread**2
    narrowing = 1 - lost * phase * (1 - phase)
    slope = -lost * (1 - 2 * phase - 2 * phase * (1 - phase) * (last - first) / spread)
    place = start.lerp(end, phase) * narrowing.rsqrt()
    return place, (end - start) * narrowing.rsqrt() - place * slope / (2 * narrowing)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    """An untrained field leaves every cell where it is."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
