"""How far the sampling of cells, of particles and of replicates could move an estimate."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bfgrn.estimate.information import Covariance
from bfgrn.pinn.snapshot.search import CloudSearch


class Uncertainty(NamedTuple):
    covariance: np.ndarray  # [P, P], of the parameters' z
    freedom: float  # its degrees of freedom
    excess: float  # χ² over what sampling explains
    chance: float  # of so large a χ², if the model holds


def uncertainty_of(search: CloudSearch, replicates: int) -> Uncertainty:
    """At the best start. It leaves `search` with other particles than it was fitted with."""
    z, count, matching = search.z[:1], len(search.cloud.system.infer), search.matching
    search.stages = max(search.stages, 1)
    matching.reweigh(*search.outputs(z))
    residuals = search.residuals(z)
    jacobian = search.jacobian(z)[0].cpu().numpy()
    # The particles are a sample too. A second set shows how much they add.
    search.redraw(search.seed + 1)
    from_particles = (search.residuals(z) - residuals).square().sum().item() / 2
    from_cells = matching.expected_squares()
    terms = max(from_cells - len(jacobian), 1)
    inverse = Covariance.of((jacobian @ jacobian.T)[None], np.arange(len(jacobian))[None])
    covariance = inverse.shared[:count, :count] * (1 + from_particles / max(from_cells, 1))
    freedom = np.inf
    if replicates > 1:
        pulls = matching.by_replicate(replicates).cpu().numpy() * np.sqrt(replicates / (replicates - 1))
        shifts = pulls @ jacobian.T @ inverse.shared[:, :count]
        # The larger of the two estimates, since a few replicates can agree by chance.
        widening = np.sqrt(np.maximum((shifts**2).sum(axis=0) / np.abs(np.diag(covariance)), 1))
        covariance *= np.outer(widening, widening)
        from_cells, freedom = max(from_cells, (pulls**2).sum()), replicates - 1
    singular = np.flatnonzero(inverse.is_singular[:count])
    covariance[singular, singular] = np.inf
    excess = residuals.square().sum().item() / max(from_cells + from_particles, len(matching.targets))
    return Uncertainty(covariance, freedom, excess, float(special.chdtrc(terms, terms * excess)))
