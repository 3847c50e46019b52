"""A Gaussian factor model: the linear path of imputation, and its baseline."""

import torch
from torch import Tensor, nn

COUNTS = (1, 2, 5, 10, 20, 40)  # of factors


class Factors(nn.Module):
    """z = W f + noise, with f standard normal and a noise level for each gene.

    [cells, genes] of standardised values with gaps → what each gene should be, given the measured ones.
    """

    loadings: Tensor
    noise: Tensor

    def __init__(self, genes: int) -> None:
        super().__init__()
        self.register_buffer("loadings", torch.zeros(genes, min(COUNTS[-1], genes)))  # unused ones stay 0
        self.register_buffer("noise", torch.ones(genes))

    def fit(self, sample: Tensor, count: int) -> None:
        self._keep(*_principal(sample), count)

    def tune(self, sample: Tensor, held: Tensor, hidden: Tensor) -> int:
        """Fit to `sample` with the count that best predicts the `hidden` values of `held`, and return it."""
        principal, errors = _principal(sample), {}
        shown, wanted = held.masked_fill(hidden, torch.nan), held.masked_fill(~hidden, torch.nan)
        for count in COUNTS:
            self._keep(*principal, count)
            errors[count] = (self(shown) - wanted).square().nansum().item()
        best = min(errors, key=errors.__getitem__)
        self._keep(*principal, best)
        return best

    def _keep(self, directions: Tensor, variances: Tensor, totals: Tensor, count: int) -> None:
        count = min(count, len(variances) - 1)
        # The first component left out shows how much of each variance is noise.
        loadings = directions[:, :count] * (variances[:count] - variances[count]).sqrt()
        self.loadings.zero_()[:, :count] = loadings
        noise = (totals - loadings.square().sum(1)).clamp(min=0)
        self.noise[:] = noise + 0.1 * noise.mean() + 1e-4

    def forward(self, values: Tensor) -> Tensor:
        trust = ~values.isnan() / self.noise
        loadings = self.loadings[:, self.loadings.any(0)]
        count, across = loadings.shape[1], loadings.T.contiguous()
        # Each cell's precision matrix is symmetric, so one triangle is summed over the genes.
        rows, columns = torch.tril_indices(count, count, device=values.device)
        precision = torch.eye(count, device=values.device).repeat(len(values), 1, 1)
        precision[:, rows, columns] += trust @ (across[rows] * across[columns]).T
        precision[:, columns, rows] = precision[:, rows, columns]
        factors = torch.linalg.solve(precision, ((trust * values.nan_to_num()) @ loadings)[..., None])
        return factors[..., 0] @ loadings.T


def _principal(sample: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Principal directions [genes, k], their variances, and the variance of each gene."""
    # A gap counts as the mean, so each gene is scaled up to the variance of its measured values.
    filled = sample.nan_to_num() / (~sample.isnan()).float().mean(0).clamp(min=0.1).sqrt()
    _, strengths, directions = torch.svd_lowrank(filled, min(COUNTS[-1] + 20, *sample.shape), niter=4)
    return directions, strengths**2 / len(sample), filled.square().mean(0)
