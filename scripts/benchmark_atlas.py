"""Memory and time on a generated atlas of 20,000 genes, of which task=classify chooses 2,000.

    OMP_NUM_THREADS=1 python scripts/benchmark_atlas.py FOLDER [CELLS=500000] [commands] [steps]

`commands` runs `bfgrn train` and `bfgrn predict` on CELLS and on a tenth as many. `steps` times epochs on the
streamed and on the loaded matrix, and bare steps on ready batches. The files, 4 kB a cell, stay in FOLDER.
"""

import logging
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from multiprocessing import Process
from pathlib import Path

import numpy as np
import pandas as pd
from timing import spread

GENES, TYPES, DRAWS, BLOCK = 20_000, 10, 650, 2000


def generate(path, cells):
    """Counts in a layer. Each type draws its reads from its own version of one skewed profile."""
    import h5py
    from anndata import AnnData
    from anndata.io import sparse_dataset, write_elem
    from scipy import sparse

    random = np.random.default_rng(0)
    shares = random.lognormal(0, 1.7, GENES) * random.lognormal(0, 0.3, (TYPES, GENES))
    pools = np.array([random.choice(GENES, 2**20, p=row / row.sum()) for row in shares], dtype=np.int32)
    kinds = random.integers(TYPES, size=cells)
    obs = pd.DataFrame({"kind": pd.Categorical(kinds.astype(str))}, index=[f"c{i}" for i in range(cells)])
    AnnData(obs=obs, var=pd.DataFrame(index=[f"g{i}" for i in range(GENES)])).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        empty, options = sparse.csr_matrix((0, GENES), dtype=np.float32), {"chunks": (1 << 15,)}
        write_elem(file, "layers/counts", empty, dataset_kwargs=options | {"indptr_dtype": "int64"})
        for block in np.array_split(kinds, -(-cells // BLOCK)):
            reads = np.sort(pools[block[:, None], random.integers(2**20, size=(len(block), DRAWS))]).ravel()
            parts = np.ones(len(reads), np.float32), reads, np.arange(len(block) + 1) * DRAWS
            counts = sparse.csr_matrix(parts, shape=(len(block), GENES))
            counts.sum_duplicates()
            sparse_dataset(file["layers/counts"]).append(counts)
    edges = random.integers(GENES, size=(500_000, 2))  # about 2.5 a gene among the chosen ones
    pd.DataFrame(edges, columns=["source", "target"]).map("g{}".format).to_csv(
        path.with_suffix(".csv"), index=False
    )


def measured(*arguments):
    """CPU seconds and peak resident GB of a command."""
    program = [Path(sys.executable).with_name("bfgrn"), *arguments, "overwrite=true"]
    _, status, usage = os.wait4(subprocess.Popen(program, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def commands(paths):
    for path in paths:
        run, data = path.with_suffix(".run"), [f"data.path={path}", "data.layer=counts", "data.stream=true"]
        model = ["task=classify", "data.label_key=kind", f"prior.grn={path.with_suffix('.csv')}"]
        for command in (
            ["train", *data, *model, "trainer.max_epochs=1", f"out={run}"],
            ["predict", *data, f"run={run}", f"out={path.with_suffix('.labels')}"],
        ):
            seconds, peak = measured(*command)
            print(f"{command[0]} {path.stem}: {seconds:.1f} s, {peak:.2f} GB at the peak", flush=True)


def steps(paths, rounds=7, batches=16):
    from pytorch_lightning import Callback, Trainer

    from bfgrn.bfreg.classify import ClassifyTask
    from bfgrn.runs.epochs import Epochs
    from bfgrn.runs.preparing import prepare
    from bfgrn.runs.tracking import Tracker
    from bfgrn.settings import resolve

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    path, seconds = paths[-1], {"streamed": [], "loaded": [], "bare": []}
    roles = {"label_key": "kind", "layer": "counts", "stream": True}
    settings = resolve({"task": "classify", "data": roles, "prior": {"grn": path.with_suffix(".csv")}})
    data, blueprint = prepare(settings, path)
    data.epoch_size = batches * data.batch_size
    cells = {"streamed": data.cells, "loaded": replace(data.cells, values=data.cells.values.to_memory())}
    module = ClassifyTask(settings, blueprint)
    ready = list(data.train_dataloader())

    class Alternate(Callback):
        """Takes turns between the three, so that a busy machine slows them alike."""

        def on_train_epoch_start(self, trainer, module):
            self.name = list(cells)[trainer.current_epoch % 2]
            data.cells, self.began = cells[self.name], time.process_time()

        def on_train_epoch_end(self, trainer, module):
            seconds[self.name].append(time.process_time() - self.began)
            if self.name == "loaded":
                optimiser, began = trainer.optimizers[0], time.process_time()
                for batch in ready:
                    optimiser.zero_grad()
                    module.loss(batch).backward()
                    optimiser.step()
                seconds["bare"].append(time.process_time() - began)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    callbacks = [Epochs(0, Tracker(), False), Alternate()]
    Trainer(
        max_epochs=2 * rounds, limit_val_batches=0, callbacks=callbacks, enable_model_summary=False, **quiet
    ).fit(module, datamodule=data)
    streamed, loaded, bare = (1000 * np.array(values) / batches for values in seconds.values())
    print(
        f"{path.stem}, ms a step:",
        *(f"{statistics.median(row):.1f}" for row in (streamed, loaded, bare)),
        "(streamed, loaded, bare)",
    )
    print("streamed over loaded:", spread(streamed / loaded))
    print("share of a streamed step beyond the bare one:", spread(1 - bare / streamed))


def main(folder, cells="500000", *parts):
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder) / f"atlas_{count}.h5ad" for count in (int(cells) // 10, int(cells))]
    for path in paths:
        if not path.exists():  # in a process of its own, since a child inherits its parent's peak memory
            process = Process(target=generate, args=(path, int(path.stem.partition("_")[2])))
            process.start()
            process.join()
    for part in (commands, steps):
        if part.__name__ in parts or not parts:
            part(paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
