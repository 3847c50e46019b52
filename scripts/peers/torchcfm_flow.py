"""torchcfm's OT-CFM on a time course of counts, scored as bfgrn scores a time that was left out."""

import numpy as np
import pandas as pd
import torch
from torchcfm import ExactOptimalTransportConditionalFlowMatcher
from torchcfm.models import MLP
from torchdiffeq import odeint

from bfgrn.bfreg.flow.scoring import MOST_SCORED
from bfgrn.data.matrices import at_most
from bfgrn.metrics.flows import Components, mixed, spread_ratio
from bfgrn.metrics.transport import wasserstein

STEPS, BATCH = 1000, 128


def scores(table, left_out, seed, on_components):
    """Its own MLP and exact minibatch OT, in gene space or on the components that the score is taken on."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    values, times = np.log1p(table.drop(columns="time").to_numpy()), table["time"].to_numpy()
    components = Components.of(values[times != left_out])
    points = components(values) if on_components else values - components.mean
    known = np.unique(times[times != left_out])
    snapshots = [torch.tensor(points[times == t]).float() for t in known]
    network = MLP(points.shape[1], time_varying=True)
    matcher = ExactOptimalTransportConditionalFlowMatcher(0.1)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    # As in its single-cell example, each interval lasts one unit of time.
    for step in range(STEPS):
        stage = step % (len(known) - 1)
        ends = (cells[torch.randint(len(cells), (BATCH,))] for cells in snapshots[stage : stage + 2])
        phase, place, velocity = matcher.sample_location_and_conditional_flow(*ends)
        optimiser.zero_grad()
        (network(torch.column_stack([place, stage + phase])) - velocity).square().mean().backward()
        optimiser.step()
        schedule.step()

    def field(t, cells):
        return network(torch.column_stack([cells, t.expand(len(cells))]))

    def scored(cells):
        """As many as bfgrn scores, since more cells would lower the distance."""
        return cells[at_most(np.arange(len(cells)), MOST_SCORED)]

    goal = np.interp(left_out, known, np.arange(len(known)))
    with torch.no_grad():
        forward, backward = (
            odeint(field, scored(snapshots[start]), torch.linspace(start, goal, 9), method="rk4")[-1].numpy()
            for start in (int(goal), int(goal) + 1)
        )
    if not on_components:
        forward, backward = forward @ components.axes, backward @ components.axes
    measured = components(scored(values[times == left_out]))
    both = mixed(forward, backward, goal % 1, np.random.default_rng(seed))
    return {
        "w1": wasserstein(forward, measured),
        "both_ways_w1": wasserstein(both, measured),
        "spread": spread_ratio(forward, measured),
    }


def flow(path, left_out, on_components):
    return lambda: scores(pd.read_csv(path), left_out, 0, on_components)["w1"]
