"""What the benchmarks of the PINNs share. They count CPU seconds, so run them with OMP_NUM_THREADS=1."""

import logging
import sys
import time

import numpy as np


def timed(function, *arguments, **options):
    """The result of a call, and its CPU seconds."""
    began = time.process_time()
    return function(*arguments, **options), time.process_time() - began


def spread(values):
    return f"median {np.median(values):.3g} ({np.min(values):.3g} to {np.max(values):.3g})"


def run_chosen(*benchmarks):
    """Run those named on the command line, or all."""
    logging.getLogger("bfgrn").setLevel(logging.ERROR)
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    for name in sys.argv[1:] or by_name:
        print(f"## {name}", flush=True)
        by_name[name]()
