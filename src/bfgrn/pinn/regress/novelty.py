"""Whether an input resembles those that a network was trained on."""

import torch
from torch import Tensor, nn

MOST_COMPONENTS = 40
FAMILIAR_SHARE = 0.99


class Novelty(nn.Module):
    """The Mahalanobis distance under probabilistic PCA, which also sees directions that training never took."""

    mean: Tensor  # [F]
    spread: Tensor  # [F]
    components: Tensor  # [K, F]
    variances: Tensor  # [K + 1], the last for each direction that is left
    threshold: Tensor

    def __init__(self, features: int, samples: int) -> None:
        super().__init__()
        count = min(MOST_COMPONENTS, features - 1, samples // 10)
        shapes = {
            "mean": [features],
            "spread": [features],
            "components": [count, features],
            "variances": [count + 1],
            "threshold": [],
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))

    def fit(self, rows: Tensor) -> None:
        self.mean, self.spread = rows.mean(0), rows.std(0).clamp(min=1e-30)
        self.spread = torch.maximum(self.spread, 1e-3 * self.mean.abs())
        _, singular, directions = torch.linalg.svd(self.standardise(rows), full_matrices=False)
        count, variances = len(self.components), singular.square() / len(rows)
        self.components = directions[:count]
        rest = variances[count:].sum() / (rows.shape[1] - count)
        self.variances = torch.cat([variances[:count], rest[None]]) + 1e-6

    def calibrate(self, fresh: Tensor) -> None:
        """Set the threshold on rows that are like the training rows but not among them."""
        self.threshold = self.distance(fresh).quantile(FAMILIAR_SHARE)

    def standardise(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.spread

    def distance(self, rows: Tensor) -> Tensor:
        scaled = self.standardise(rows)
        scores = scaled @ self.components.T
        rest = (scaled - scores @ self.components).square().sum(1)
        return (scores.square() / self.variances[:-1]).sum(1) + rest / self.variances[-1]

    def is_unfamiliar(self, rows: Tensor) -> Tensor:
        return ~(self.distance(rows) <= self.threshold)
