"""Tell the cells that are unlike the training cells of the class they were given."""

import torch
from torch import Tensor, nn

FLAGGED_SHARE = 0.005  # of training cells, by each of the two measures
LEAST_CLASS = 8  # cells; a smaller class is too few to have a spread of its own


class Familiarity(nn.Module):
    """Compares a cell with the mean of its class, by distance and by angle, over its measured genes.

    Both are taken relative to what is usual in that class, so that a rare or diverse type is not flagged
    whole. Values are scaled and not centred, [cells, genes].
    """

    centres: Tensor
    usual: Tensor
    limits: Tensor

    def __init__(self, classes: int, genes: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(classes, genes))
        self.register_buffer("usual", torch.ones(classes, 2))
        self.register_buffer("limits", torch.zeros(2))

    def measure(self, values: Tensor, labels: Tensor) -> Tensor:
        """Mean squared distance and 1 − cosine, [cells, 2]."""
        centres = self.centres[labels].masked_fill(values.isnan(), 0)
        distance = (values - centres).square().nanmean(1)
        angle = 1 - torch.cosine_similarity(values.nan_to_num(), centres)
        return torch.stack([distance, angle], 1).nan_to_num()

    def calibrate(self, measures: Tensor, labels: Tensor) -> None:
        """Set the limits from the `measure` of labelled cells."""
        self.usual[:] = measures.median(0).values
        for label in (torch.bincount(labels) >= LEAST_CLASS).nonzero().flatten():
            self.usual[label] = measures[labels == label].median(0).values
        self.usual.clamp_(min=1e-6)
        self.limits[:] = (measures / self.usual[labels]).quantile(1 - FLAGGED_SHARE, dim=0)

    def forward(self, values: Tensor, labels: Tensor) -> Tensor:
        """True for each cell that is unfamiliar, or that holds nothing but zeros and gaps."""
        unusual = (self.measure(values, labels) > self.usual[labels] * self.limits).any(1)
        return unusual | (values.nan_to_num() == 0).all(1)
