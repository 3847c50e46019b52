"""Kill `bfgrn train` at seeded moments, resume it each time, and compare the weights with an unbroken run.

    python scripts/kill_and_resume.py [KILLS=20] [further arguments of train, such as trainer.devices=2]

A run is killed again and again until it finishes, and then a new one begins. The signal is SIGTERM or SIGKILL.
It comes at a random time after the run has opened its folder, or after it has begun to write a checkpoint
(at once, too), its tables or its model.
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from small_cases import arguments, cases

# What to wait for in the run's folder, and the longest further delay in seconds.
MOMENTS = {
    "while starting": ("status.json", 0.3),
    "during a checkpoint": ("unfinished/last.ckpt.partial", 0),
    "while training": ("unfinished/last.ckpt", 0.5),
    "while writing tables": ("unfinished/metrics.json", 0.02),
    "while writing the model": ("unfinished/model/model.json", 0),
}


def start(options, out):
    program = [Path(sys.executable).with_name("bfgrn"), "train", *options, f"out={out}", "resume=true"]
    return subprocess.Popen(program, stdout=subprocess.DEVNULL)


def stamp(path):
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def kill(options, out, moment, number, share=0.0):
    """Start the run and signal it at `moment`. Returns its exit status and the status in its folder."""
    name, longest = MOMENTS[moment]
    before, process = stamp(out / name), start(options, out)
    while process.poll() is None and stamp(out / name) in (None, before):
        time.sleep(0.0003)
    time.sleep(share * longest)
    process.send_signal(number)
    return process.wait(), json.loads((out / "status.json").read_bytes())["status"]


def outcome(out):
    return [
        (out / name).read_bytes() for name in ("model/weights.safetensors", "history.csv", "metrics.json")
    ]


def main(kills="20", *more):
    chance, folder = random.Random(0), tempfile.TemporaryDirectory()
    root = Path(folder.name)
    options = [*arguments(cases(root)["classify"]), "trainer.max_epochs=150", "model.patience=150", *more]
    assert start(options, root / "unbroken").wait() == 0
    stopped = runs = 0
    while stopped < int(kills):
        out, runs = root / f"run{runs}", runs + 1
        moments = ["while starting", *chance.choices(list(MOMENTS)[1:3], k=7), *list(MOMENTS)[3:]]
        for moment in moments[: int(kills) - stopped]:
            number = chance.choice([signal.SIGTERM, signal.SIGKILL])
            code, status = kill(options, out, moment, number, chance.random())
            partial = ", checkpoint half written" * (out / "unfinished/last.ckpt.partial").exists()
            print(f"{number.name} {moment}: exit {code}, {status}{partial}", flush=True)
            if status == "finished":  # the signal came too late to count
                break
            assert code != 0
            stopped += 1
        assert start(options, out).wait() == 0
        assert outcome(out) == outcome(root / "unbroken")
    print(
        f"{stopped} kills in {runs} runs: weights, history and metrics equal the unbroken run's, byte for byte."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
