"""Time every command beside its peers, and write FOLDER/table.md. The peers need the `benchmarks` extra.

    python scripts/benchmark_all.py FOLDER [GROUP ...]

Everything runs on one thread, in a process of its own, and is counted in CPU seconds.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GROUPS = (
    "four_cells trajectory toggle snapshot regress topology classify impute forecast flow equations collect"
)
HEADER = "| job | input | program | whole process, s | GB | Python call, s | GB | peer ÷ bfgrn | score |"


def run(*arguments):
    """The last line printed, the CPU seconds and the peak GB. A child's peak counts this process, so it stays small."""
    options = {"env": os.environ | {"OMP_NUM_THREADS": "1"}, "cwd": Path(__file__).parent}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen([sys.executable, "-m", *arguments], stdout=output, stderr=errors, **options)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        output.seek(0), errors.seek(0)
        if child.returncode:
            raise RuntimeError(f"{arguments} failed:\n{errors.read()[-3000:]}")
        return output.readlines()[-1], usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def work(*order):
    line, _, peak = run("suite.worker", json.dumps(order))
    return json.loads(line), peak


def measure(folder, group, large, with_peers):
    """Write the table's rows for one input."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for job in work("jobs", group, str(folder), large)[0]:
        out = [f"out={folder / job['title']}", "overwrite=true"]
        _, seconds, command_peak = run("bfgrn", job["command"], *job["arguments"], *out)
        ours, peak = work("python", job)
        score = f"{job['score']} {ours['score']:.3g}" if job["score"] else ""
        rows.append(
            [job["title"], job["size"], "bfgrn", seconds, command_peak, ours["call"], peak, "", score]
        )
        for name, order in job["peers"].items() if with_peers else ():
            theirs, peak = work("peer", *order)
            score = f"{theirs['score']:.3g}" if job["score"] else ""
            rows.append(
                [
                    "",
                    "",
                    name,
                    theirs["process"],
                    "",
                    theirs["call"],
                    peak,
                    theirs["call"] / ours["call"],
                    score,
                ]
            )
    lines = "".join(f"| {' | '.join(map(shown, row))} |\n" for row in rows)
    (folder / "rows.md").write_text(lines, encoding="utf-8")
    print(lines, end="", flush=True)


def shown(value):
    return value if isinstance(value, str) else f"{value:.0f}" if value >= 10 else f"{value:#.2g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="*", default=GROUPS.split(), metavar="GROUP", help=GROUPS)
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--workers", type=int, default=1, help="inputs to measure at the same time")
    options = parser.parse_args()
    folder = options.folder.resolve()
    with ThreadPoolExecutor(options.workers) as pool:
        orders = [
            pool.submit(measure, folder / f"{group}_{size}", group, size == "large", not options.no_peers)
            for group, size in itertools.product(options.groups, options.sizes)
        ]
    # Rows from earlier runs in this folder stay, so that one group can be measured again alone.
    files = [
        folder / f"{group}_{size}" / "rows.md" for group in GROUPS.split() for size in ("small", "large")
    ]
    rows = "".join(file.read_text(encoding="utf-8") for file in files if file.exists())
    (folder / "table.md").write_text(
        f"{HEADER}\n{'|---' * (HEADER.count('|') - 1)}|\n{rows}", encoding="utf-8"
    )
    for order in orders:
        order.result()


if __name__ == "__main__":
    main()
