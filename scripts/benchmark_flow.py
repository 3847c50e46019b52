"""Leave out each inner time of two single-cell time courses: `python scripts/benchmark_flow.py [MODEL...]`.

torchcfm's OT-CFM needs the `benchmarks` extra.
"""

import argparse
import logging
import time

import numpy as np
import pandas as pd
import torch
from time_courses import kouno, semrau

import bfgrn
from bfgrn.evaluation.flows import Components, mixed, spread_ratio
from bfgrn.evaluation.transport import wasserstein

MODELS = {
    "default": {},
    "no_graph": {"hops": 0},
    "no_clock": {"learn_clock": False},
    "wasserstein": {"objective": "wasserstein", "solver_steps": 2},
    "mlp": {"name": "mlp"},
    "mlp_s": {"name": "mlp_s"},
    "paper": {"name": "paper"},
}
PEERS = ("torchcfm", "torchcfm_pcs")
CFM_STEPS, CFM_BATCH = 1000, 128


def ours(name, table, left_out, seed):
    data = {"holdout_times": [left_out], "transform": "log1p"}
    fit = bfgrn.train(
        "flow", table, data=data, model=MODELS[name], seed=seed, trainer={"progress_bar": False}
    )
    return fit.metrics


def torchcfm(name, table, left_out, seed):
    """Its own MLP and exact minibatch OT, in gene space or on the components that the score is taken on."""
    from torchcfm import ExactOptimalTransportConditionalFlowMatcher
    from torchcfm.models import MLP
    from torchdiffeq import odeint

    torch.manual_seed(seed)
    np.random.seed(seed)
    values, times = np.log1p(table.drop(columns="time").to_numpy()), table["time"].to_numpy()
    components = Components.of(values[times != left_out])
    points = components(values) if name == "torchcfm_pcs" else values - components.mean
    known = np.unique(times[times != left_out])
    snapshots = [torch.tensor(points[times == t]).float() for t in known]
    network, matcher = (
        MLP(points.shape[1], time_varying=True),
        ExactOptimalTransportConditionalFlowMatcher(0.1),
    )
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, CFM_STEPS)
    # As in its single-cell example, each interval lasts one unit of time.
    for step in range(CFM_STEPS):
        stage = step % (len(known) - 1)
        ends = (cells[torch.randint(len(cells), (CFM_BATCH,))] for cells in snapshots[stage : stage + 2])
        phase, place, velocity = matcher.sample_location_and_conditional_flow(*ends)
        optimiser.zero_grad()
        (network(torch.column_stack([place, stage + phase])) - velocity).square().mean().backward()
        optimiser.step()
        schedule.step()

    def field(t, cells):
        return network(torch.column_stack([cells, t.expand(len(cells))]))

    goal = np.interp(left_out, known, np.arange(len(known)))
    with torch.no_grad():
        forward, backward = (
            odeint(field, snapshots[start], torch.linspace(start, goal, 9), method="rk4")[-1].numpy()
            for start in (int(goal), int(goal) + 1)
        )
    if name == "torchcfm":
        forward, backward = forward @ components.axes, backward @ components.axes
    measured, both = (
        components(values[times == left_out]),
        mixed(forward, backward, goal % 1, np.random.default_rng(seed)),
    )
    return {
        "w1": wasserstein(forward, measured),
        "both_ways_w1": wasserstein(both, measured),
        "spread": spread_ratio(forward, measured),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*MODELS, *PEERS]
    parser.add_argument("models", nargs="*", default=names, metavar="MODEL", help=", ".join(names))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("bfgrn").setLevel(logging.ERROR)
    for name in arguments.models:
        for make in (semrau, kouno):
            table, rows = make(), []
            for seed in range(arguments.seeds):
                for left_out in np.unique(table["time"])[1:-1]:
                    began = time.process_time()
                    scores = (torchcfm if name in PEERS else ours)(name, table, left_out, seed)
                    rows.append(scores | {"seed": seed, "seconds": time.process_time() - began})
            by_seed = pd.DataFrame(rows).groupby("seed").mean()
            figures = ", ".join(f"{key} {value:.3f}" for key, value in by_seed.mean().items())
            print(f"{name} on {make.__name__}: {figures}; sd of w1 {by_seed['w1'].std():.3f}", flush=True)


if __name__ == "__main__":
    main()
