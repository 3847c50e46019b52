"""Compare CPU and GPU on every task, and time BFReg-NN's step on the GPU against PyG.

    python scripts/check_gpu.py [tasks] [steps] [CASE ...]

`tasks` trains each small case on both devices. Dropout differs between them, so metrics agree only roughly;
one model's predictions should agree closely. It also counts the calls inside a training step that make the
host wait for the GPU, and says where they are.
"""

import copy
import logging
import statistics
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from benchmark_bfreg_step import CELLS, network, with_plain_layers
from bfreg_references import PygAttention
from pytorch_lightning.loops.optimization import _AutomaticOptimization, _ManualOptimization
from small_cases import cases, train

from bfgrn import keys
from bfgrn.bfreg.cuda_graphs import cuda_graphs
from bfgrn.settings import task_spec


@contextmanager
def counting_waits():
    """By source line; `None` counts the steps. The first epoch sets things up, and is left out."""
    waits = Counter()

    def found(message, *_):
        if "synchronizing CUDA operation" in str(message):
            frames = [frame for frame in traceback.extract_stack() if "bfgrn" in Path(frame.filename).parts]
            waits[f"{Path(frames[-1].filename).name}:{frames[-1].lineno}"] += 1

    def watched(run):
        def step(loop, *arguments):
            counts = loop.trainer.current_epoch > 0
            waits[None] += counts
            with warnings.catch_warnings():
                warnings.simplefilter("always")
                warnings.showwarning = found
                torch.cuda.set_sync_debug_mode("warn" if counts else "default")
                try:
                    return run(loop, *arguments)
                finally:
                    torch.cuda.set_sync_debug_mode("default")

        return step

    with ExitStack() as stack:
        for loop in (_AutomaticOptimization, _ManualOptimization):
            stack.enter_context(patch.object(loop, "run", watched(loop.run)))
        yield waits


def timed_fit(case, **trainer):
    began = time.perf_counter()
    epochs = {"max_epochs": 50} if case["task"] == "regress" else {}
    return train(case, trainer=epochs | trainer | {"progress_bar": False}), time.perf_counter() - began


def compare(name, case):
    with counting_waits() as waits:  # also warms the GPU up
        timed_fit(case, accelerator="gpu")
    (on_cpu, cpu_time), (on_gpu, gpu_time) = (timed_fit(case, accelerator=kind) for kind in ("cpu", "gpu"))
    metric = next(
        key
        for key in (*task_spec(on_cpu.module.settings.task.name).headline_metrics, *on_cpu.metrics)
        if key in on_cpu.metrics
    )
    line = f"{name}: CPU {cpu_time:.1f} s, GPU {gpu_time:.1f} s; "
    line += f"{metric} {on_cpu.metrics[metric]:.4g} and {on_gpu.metrics[metric]:.4g}"
    if on_gpu.module.mini_batch:
        line += f", {timed_fit(case, accelerator='gpu', precision='bf16-mixed')[0].metrics[metric]:.4g} in bfloat16"
        lacking = {"ignore": [*case["data"].get("ignore", []), "g0"]}  # so that there is something to impute
        first, second = (
            values_of(on_gpu.predict(case["data"]["path"], data=lacking, trainer={"accelerator": kind}))
            for kind in ("cpu", "gpu")
        )
        np.testing.assert_allclose(second, first, atol=1e-3)
        line += f"; predictions differ by {np.nanmax(np.abs(first - second)):.0e}"
    count = waits.pop(None)
    print(f"{line}; {waits.total()} waits in {count} steps {dict(waits.most_common(8)) or ''}", flush=True)


def values_of(predictions):
    return predictions.obsm.get(keys.PROBABILITIES, predictions.layers.get(keys.IMPUTED, predictions.X))


def large_case(folder, case, cells=5000, genes=2000):
    """A size at which a GPU has work to do, with all three levels."""
    random, names = np.random.default_rng(0), np.array([f"g{number}" for number in range(genes)])
    kind = random.integers(5, size=cells)
    values = 0.05 * random.normal(size=(5, genes))[kind] + random.normal(size=(cells, genes))
    obs = pd.DataFrame({"kind": kind.astype(str)}).rename(index=str)
    AnnData(values.astype(np.float32), obs, pd.DataFrame(index=names)).write_h5ad(folder / "large.h5ad")
    prior = {
        "grn": folder / "large_grn.csv",
        "ppi": folder / "large_ppi.csv",
        "pathways": folder / "large.gmt",
    }
    for level in ("grn", "ppi"):
        pd.DataFrame(random.choice(names, (5 * genes, 2)), columns=["source", "target"]).to_csv(
            prior[level], index=False
        )
    lines = (
        "\t".join([f"p{number}", "-", *random.choice(names, 30, replace=False)]) for number in range(100)
    )
    prior["pathways"].write_text("\n".join(lines))
    data = case["data"] | {"path": folder / "large.h5ad"}
    return {"task": "classify", "data": data, "prior": prior, "trainer": {"max_epochs": 3}}


def tasks(names):
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        small = cases(Path(folder))
        for name, case in (small | {"classify_large": large_case(Path(folder), small["classify"])}).items():
            try:
                if name in names or not names:
                    compare(name, case)
            except Exception:  # the other tasks are still worth hearing about
                print(f"{name} FAILED\n{traceback.format_exc(-6)}", flush=True)
                failed = True
    return failed


def step_time(model, genes):
    """Milliseconds for the forward pass, the backward pass and Adam's update."""
    values, labels = torch.randn(CELLS, genes, device="cuda"), torch.randint(10, (CELLS,), device="cuda")
    optimiser, times = torch.optim.Adam(model.parameters(), fused=True), []
    for _ in range(6):
        began = time.perf_counter()
        for _ in range(50):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(values), labels).backward()
            optimiser.step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - began) * 20)
    return statistics.median(times[1:])


def replay_error(genes):
    """How far a few replayed steps end from plain ones, over batches of two sizes."""
    models = [model := network(genes).cuda(), copy.deepcopy(model)]
    with cuda_graphs(model):
        for cells in (CELLS, CELLS - 1) * 3:
            values = torch.randn(cells, genes, device="cuda")
            for each in models:
                optimiser = torch.optim.SGD(each.parameters(), 0.01)
                optimiser.zero_grad()
                each(values).square().mean().backward()
                optimiser.step()
    ours, plain = (each.state_dict() for each in models)
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-4)
    return max((ours[name] - plain[name]).abs().max().item() for name in ours)


def steps():
    print(f"Replayed against plain steps: weights differ by {replay_error(401):.0e}")
    for genes in (401, 2000, 20_000):
        basic = network(genes, edges="basic").cuda()
        with torch.device("cuda"):
            pyg = with_plain_layers(basic, lambda hop, n=genes: PygAttention(hop, n, CELLS))
        for name, model in {"PyG": pyg, "basic": basic, "enhanced": network(genes).cuda()}.items():
            plain = step_time(model, genes)
            with cuda_graphs(model):
                print(
                    f"{genes} genes, {name}: {plain:.2f} ms, {step_time(model, genes):.2f} replayed",
                    flush=True,
                )


def main(*words):
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {torch.get_num_threads()} CPU threads")
    logging.getLogger("bfgrn").setLevel(logging.ERROR)
    if "steps" in words or not words:
        steps()
    if "tasks" in words or not words:
        sys.exit(tasks(set(words) - {"tasks", "steps"}))


if __name__ == "__main__":
    main(*sys.argv[1:])
