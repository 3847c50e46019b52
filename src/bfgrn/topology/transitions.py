"""One resample as a regression problem, at a time resolution that follows the data."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from bfgrn.topology.expression import Expression
from bfgrn.topology.paths import MOST_TRANSITIONS, Paths
from bfgrn.topology.sigmoid import hill
from bfgrn.topology.sparse_hill import Regression

HELD_OUT = 0.15
STRIDE_CHANGE = 0.08  # finely sampled paths are stepped through until their correlation has fallen this much
LONGEST_STRIDE = 4
FINE = 0.85  # the persistence below which regulators change too much within a step to be read at its start
LARGEST_LEAD = 0.7
PAST = 0.25  # the share of the step before, which averages noise and stands in for the delay of translation
OFFSET_SIZE = 5.0  # the feature of an unknown perturbation; a larger one is penalised less


@dataclass(frozen=True)
class Resolution:
    """How the data's time points compare with the speed of its genes."""

    persistence: float
    stride: int  # the steps that a transition spans
    gap: float  # the time that a typical transition spans
    is_even: bool  # whether all transitions count as equally long, as the bins of pseudotime do

    @classmethod
    def of(cls, paths: Paths, persistence: float, is_even: bool) -> "Resolution":
        steps = len(paths.starts(1)[0]) // len(paths.rows)
        longest = 1 if is_even else min(LONGEST_STRIDE, max(1, steps // 8))
        stride = int(np.clip(round(STRIDE_CHANGE / -np.log(persistence)), 1, longest))
        path, step = paths.starts(stride)
        gaps = paths.times[path, step + stride] - paths.times[path, step]
        return cls(persistence, stride, float(np.median(gaps)), is_even)

    @property
    def lead(self) -> float:
        """How far into a transition the regulators are read."""
        return min(LARGEST_LEAD, 0.1 + 2 * max(FINE - self.persistence, 0))


@dataclass
class Resample:
    """N transitions, those to fit first. `rows` holds the row before each, its start, and its end."""

    rows: Tensor  # [3, N]
    gaps: Tensor  # [N] in units of the typical gap, or [1] if all are alike
    fitted: int  # the others are held out


def draw_resample(
    paths: Paths,
    resting: list[np.ndarray],
    expression: Expression,
    resolution: Resolution,
    random: np.random.Generator,
    device: torch.device,
) -> Resample:
    path, step = paths.starts(resolution.stride)
    places = np.array([np.maximum(step - 1, 0), step, step + resolution.stride])
    gaps = np.diff(paths.times[path, places[1:]], axis=0)[0] / resolution.gap
    share = -(-len(path) // max(len(resting), 1))  # steady states may not outnumber transitions
    still = np.concatenate(
        [paths.waiting(expression), *(random.permutation(rows)[:share] for rows in resting)]
    )
    rows = np.hstack([paths.rows[path, places], np.tile(still, (3, 1))])
    gaps = np.r_[np.ones_like(gaps) if resolution.is_even else gaps, np.ones(len(still))]
    order = random.permutation(len(gaps))[:MOST_TRANSITIONS]
    fitted = len(order) - max(1, round(HELD_OUT * len(order)))
    gaps = np.ones(1) if np.allclose(gaps, 1, atol=1e-4) else gaps[order]
    return Resample(torch.tensor(rows[:, order]).to(device), torch.tensor(gaps).float().to(device), fitted)


class DesignMatrix:
    """Builds the regressions of a resample from an `Expression` of tensors."""

    def __init__(self, expression: Expression, regulators: Tensor, resample: Resample, lead: float) -> None:
        self.expression, self.resample = expression, resample
        values = torch.as_tensor(expression.values)[:, regulators]
        earlier, before, after = values[resample.rows]
        lead_of = torch.where(regulators < len(expression.genes), lead, 1.0)  # an input acts up to its row
        terms = hill(torch.lerp(torch.lerp(before, earlier, PAST), after, lead_of))
        spread = terms.std(0)
        # The floor keeps the noise of a regulator that hardly moves from being blown up.
        terms = (terms - terms.mean(0)) / (spread + 0.3 * spread.mean() + 1e-6)
        perturbation = torch.as_tensor(expression.perturbation)[resample.rows[1]]
        offsets = OFFSET_SIZE * one_hot(perturbation, 1 + expression.perturbations)[:, 1:]
        self.features = torch.cat([terms, offsets, torch.ones_like(terms[:, :1])], dim=1)

    def regressions(self, targets: slice) -> tuple[Regression, Regression]:
        """For the transitions to fit, and for those held out."""
        expression, resample = self.expression, self.resample

        def pick(table: np.ndarray, step: int) -> Tensor:
            return torch.as_tensor(table)[:, targets][resample.rows[step]]

        before, after = pick(expression.values, 1), pick(expression.values, 2)
        counts = (pick(expression.is_measured, 2) & ~pick(expression.is_knocked, 2)).float()
        spread = after.std(0) + 1e-3

        def regression(part: slice) -> Regression:
            gaps = resample.gaps[part] if len(resample.gaps) > 1 else resample.gaps
            weight = counts[part] / counts[part].sum(0).clamp(min=1)
            return Regression(self.features[part], gaps[:, None], before[part], after[part], weight, spread)

        return regression(slice(resample.fitted)), regression(slice(resample.fitted, None))
