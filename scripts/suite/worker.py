"""The parts of the suite that need a process of their own. Each prints its answer as its last line, in JSON."""

import json
import logging
import os
import pkgutil
import resource
import statistics
import sys
from pathlib import Path

LONG = 20  # seconds; a call that takes longer is timed once


def cpu_seconds():
    """With those of child processes, such as a compiler."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed(call):
    """The seconds to the first answer, and the median of later calls, which find imports and caches ready."""
    before = cpu_seconds()
    score = call()
    first, later = cpu_seconds(), []
    while first - before < LONG and sum(later) < 2 and len(later) < 15:
        began = cpu_seconds()
        call()
        later.append(cpu_seconds() - began)
    return {"process": first, "call": statistics.median(later or [first - before]), "score": score}


def jobs(group, folder, large):
    from small_cases import arguments

    make = pkgutil.resolve_name(f"suite.jobs:{group}")
    return [job | {"arguments": arguments(job["settings"])} for job in make(Path(folder), large)]


def python(job):
    import bfgrn

    if job["command"] == "train":  # may be timed only once, and then should not pay for this
        import bfgrn.runs.training
    first, *others = job["settings"]

    def call():
        result = getattr(bfgrn, job["command"])(
            job["settings"][first], **{k: job["settings"][k] for k in others}
        )
        return job["score"] and result.metrics[job["score"]]

    return timed(call)


def peer(name, *arguments):
    return timed(pkgutil.resolve_name(f"peers.{name}")(*arguments))


if __name__ == "__main__":
    logging.getLogger("bfgrn").setLevel(logging.ERROR)
    os.environ["PATH"] = (
        f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # AMICI's build tools
    )
    part, *given = json.loads(sys.argv[1])
    print(json.dumps({"jobs": jobs, "python": python, "peer": peer}[part](*given), default=float))
