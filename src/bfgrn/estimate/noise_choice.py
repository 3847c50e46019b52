"""Choose the kind of noise: fit again with ever lower knees, from normal to log-normal, and compare the evidence."""

from contextlib import suppress

import numpy as np

from bfgrn.estimate.information import FLOOR, Covariance, weighted
from bfgrn.estimate.misfit import missed_outputs
from bfgrn.estimate.noise import TINY_KNEE
from bfgrn.estimate.polish import Estimate, polish
from bfgrn.solve.ode import SolverError

KNEES = 0.5 / 4.0 ** np.arange(6)  # as shares of an output's size
# In −2 log likelihood:
COSTS = {"lognormal": 3.0, "both": 4.0}  # normal noise wins a tie, and a knee is one more unknown
OWN_KIND = 8.0  # what an output must gain to have another kind than the rest
PLAUSIBLE = 3.0  # a model this close to the best widens the intervals to its own
HOPELESS = 15.0


def choose_noise(first: Estimate, steps: int) -> tuple[Estimate, list[Estimate]]:
    """The estimate under the best noise model, and those under others that the data allows too."""
    problem, model = first.problem, first.problem.noise
    kinds, tiny = np.array(model.kinds), model.tiny_knees(problem.values)
    is_open = np.isin(kinds, ["auto", "both"]) & (first.noise.level > 2 * FLOOR * model.size)
    if not is_open.any() or first.noise.has_too_few_values:
        return first, []
    together = model.together
    ladder = [knee * model.scale for knee in KNEES]
    # A knee far below all values is no knee.
    ladder = [knee for knee in ladder if not (tiny / TINY_KNEE > 8 * knee)[is_open].all()]
    ladder.append(np.where(np.isnan(tiny) | (kinds == "both"), KNEES[-1] * model.scale, tiny))

    def refitted(knee: np.ndarray, near: Estimate) -> Estimate:
        noise = model.with_knees(np.where(is_open, knee, model.knee), problem.values)
        return Estimate.at(problem.with_noise(noise), near.evaluation)

    tried = [first]
    with suppress(SolverError):
        for knee in ladder:
            trial, least = refitted(knee, tried[-1]), np.min([one.deviances for one in tried], axis=0)
            if len(tried) > 1 or (trial.deviances < least + 2 * HOPELESS)[is_open].any():
                tried.append(trial := polish(trial, steps))
            if (together @ (trial.deviances - least) > HOPELESS)[is_open].all() and "both" not in kinds:
                break
    best = min(tried, key=evidence)
    costs = np.array([together @ one.deviances + _costs(one) for one in tried])
    is_apart = is_open & (costs.min(axis=0) < together @ best.deviances + _costs(best) - OWN_KIND)
    if is_apart.any():
        own = [tried[rung].problem.noise.knee[output] for output, rung in enumerate(costs.argmin(axis=0))]
        mixed = polish(refitted(np.where(is_apart, own, best.problem.noise.knee), best), steps)
        best = mixed if mixed.deviance < best.deviance else best
    # The residuals of a model that misses the data say nothing about the noise.
    if best is not first and missed_outputs(first) and missed_outputs(best):
        return first, []
    return best, [one for one in tried if one is not best and evidence(one) < evidence(best) + PLAUSIBLE]


def evidence(estimate: Estimate) -> float:
    """−2 log of the likelihood with the unknowns integrated out, so that passing through a few points earns nothing."""
    information = weighted(estimate.gram, estimate.noise.level)[:, :-1, :-1]
    covariance = Covariance.of(information, estimate.problem.places, damping=0.1)
    volume = np.linalg.slogdet(covariance.shared)[1] + np.linalg.slogdet(covariance.own)[1].sum()
    return float(estimate.deviance - volume + _costs(estimate).max())


def _costs(estimate: Estimate) -> np.ndarray:
    return np.array([COSTS.get(kind, 0.0) for kind in noise_kinds(estimate)])


def noise_kinds(estimate: Estimate) -> list[str]:
    model = estimate.problem.noise
    is_tiny = model.knee == model.tiny_knees(estimate.problem.values)
    plain = "log1p" if "log1p" in model.kinds else "normal"
    return np.select([np.isinf(model.knee), is_tiny], [plain, "lognormal"], "both").tolist()
