"""What the resamples found at each penalty, and the ranking that follows from it."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from bfgrn.io.networks import COLUMNS
from bfgrn.topology.sparse_hill import sparse_path
from bfgrn.topology.transitions import DesignMatrix

PENALTIES = (0.02, 0.04, 0.08, 0.15, 0.3)  # in units of √(ln regulators / transitions)
COMPETITION = 1.0  # a weight is scored against its target's total weight plus this
TIE_BREAK = 1e-3
BLOCK = 128  # targets are independent, and this many at a time stay in the processor's cache


class Ranking(nn.Module):
    """Sums over resamples, for L penalties, R regulators and G targets. None of it is saved with the model."""

    shares: Tensor  # [L, 2, R, G]: for activation and for inhibition
    votes: Tensor  # [L, 2, R, G]
    losses: Tensor  # [1 + L, G], on held-out transitions; first without any edge
    costs: Tensor  # [2, R, G]
    known: Tensor  # [G]

    def __init__(self, costs: Tensor, known: Tensor, penalty: float | None) -> None:
        """`costs` [2, R, G] multiply the penalty of each sign, and `known` [G] is k where the decay is given."""
        super().__init__()
        self.is_given = penalty is not None
        self.penalties = list(PENALTIES)
        if penalty:
            self.penalties = [penalty, *(step for step in PENALTIES if step > penalty)]
        levels = len(self.penalties)
        tensors = {
            "shares": torch.zeros(levels, *costs.shape),
            "votes": torch.zeros(levels, *costs.shape),
            "losses": torch.zeros(1 + levels, len(known)),
            "costs": costs,
            "known": known,
        }
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)
        self.resamples = 0

    @torch.no_grad()
    def add(self, design: DesignMatrix) -> None:
        """Fit one resample along the path of penalties."""
        _, regulators, genes = self.costs.shape
        unit = math.sqrt(math.log(max(regulators, 3)) / design.resample.fitted)
        for start in range(0, genes, BLOCK):
            targets = slice(start, min(start + BLOCK, genes))
            fitted, held_out = design.regressions(targets)
            costs = self.costs.new_ones(2, design.features.shape[1], targets.stop - start)
            costs[:, :regulators], costs[:, -1] = self.costs[..., targets], 0
            penalties, known = [unit * penalty for penalty in self.penalties], self.known[targets]
            plain = slice(regulators, None)  # without edges, the perturbations and the constant are left
            (alone,) = sparse_path(fitted.using(plain), penalties[:1], costs[:, plain], known)
            self.losses[0, targets] += held_out.using(plain).loss(alone.weights, alone.kept)
            for level, solution in enumerate(sparse_path(fitted, penalties, costs, known)):
                weights = solution.weights[:regulators]
                share = weights / (weights.abs().sum(0) + COMPETITION)
                share += TIE_BREAK * solution.tension[:regulators]
                self.shares[level, :, :, targets] += torch.stack([share, -share]).relu()
                self.votes[level, :, :, targets] += torch.stack([weights > 0, weights < 0])
                self.losses[1 + level, targets] += held_out.loss(solution.weights, solution.kept)
        self.resamples += 1

    @property
    def best(self) -> int:
        """The place of the penalty that predicts held-out transitions best, or of the one that was given."""
        return 0 if self.is_given else int(self.losses[1:].sum(1).argmin())

    @property
    def gains(self) -> np.ndarray:
        """[L]: the share of the held-out loss that edges remove, at each penalty."""
        totals = self.losses.sum(1)
        return (1 - totals[1:] / totals[0].clamp(min=1e-12)).numpy()

    def table(
        self, sources: list[str], targets: list[str], is_candidate: np.ndarray, in_prior: np.ndarray
    ) -> pd.DataFrame:
        """edges.tsv, averaged over the penalties from the one below the best upwards."""
        used = slice(max(self.best - 1, 0), None)
        shares, votes = (sums[used].mean(0).numpy() / self.resamples for sums in (self.shares, self.votes))
        source, target = np.nonzero(is_candidate)
        inhibits = shares.argmax(axis=0)[source, target]
        columns = (
            np.array(sources, dtype=object)[source],
            np.array(targets, dtype=object)[target],
            shares.sum(axis=0)[source, target].astype(float).round(8),
            np.sign(shares[0] - shares[1]).astype(int)[source, target],
            votes[inhibits, source, target].astype(float).round(3),
            in_prior[source, target],
        )
        table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
