"""The compiled solver: built by numba once, kept on disk as object code, and loaded without numba."""

import ctypes
import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from bfgrn.messages import log
from bfgrn.solve.layout import Run

ENTRY = "bfgrn_proceed"
HERE = Path(__file__).parent
_lock = threading.Lock()


def proceed(run: Run, effort: int) -> None:
    """Call `native.course.proceed`, without the interpreter lock."""
    if not _load.cache_info().currsize:
        with _lock:
            _load()
    unused = (ctypes.c_int64 * 2)()  # numba's functions first take places for a result and an exception
    _load()(unused, unused, ctypes.byref(run), effort)


def host() -> tuple[Any, str]:
    """LLVM's description of this processor, and a text that tells it from others."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), ""
    with suppress(RuntimeError):  # not every platform tells
        features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, jit=True)
    return target, f"{llvmlite.__version__} {triple} {cpu} {features}"


@cache
def _load() -> Any:
    target, description = host()
    sources = [HERE / "layout.py", HERE / "machine.py", *sorted(HERE.glob("native/*.py"))]
    key = hashlib.sha256(b"".join([description.encode(), *(path.read_bytes() for path in sources)]))
    name = f"solver-{key.hexdigest()[:24]}.bin"
    if (code := _read(name)) is None:
        log.info("Compiling the ODE solver for this computer. This is done once, and takes about 10 seconds.")
        _write(name, code := _compile())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    kind = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    function: Any = kind(engine.get_function_address(ENTRY))
    function.engine = engine  # which owns the code
    return function


def _compile() -> bytes:
    """In a process of its own, as numba's settings are global. It would optimise each function in every caller."""
    settings = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    settings |= {
        "NUMBA_OPT": "0",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parents[1]), *sys.path])),
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "bfgrn.solve.native", "code"]
        result = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"The ODE solver could not be compiled:\n{result.stderr[-3000:]}")
        return Path(folder, "code").read_bytes()


def _folders() -> Iterator[Path]:
    """Where the code may be kept. It is run, so no folder that another user could write to is among them."""
    if chosen := os.environ.get("BFGRN_CACHE_DIR"):
        yield Path(chosen)
        return
    with suppress(RuntimeError):  # there is no home
        base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
        yield Path(base or Path.home() / ".cache") / "bfgrn"
    if sys.platform != "win32":
        with suppress(OSError):
            folder = Path(tempfile.gettempdir()) / f"bfgrn-{os.getuid()}"
            folder.mkdir(mode=0o700, exist_ok=True)
            if folder.lstat().st_uid == os.getuid() and not folder.lstat().st_mode & 0o022:
                yield folder


def _read(name: str) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:  # damaged code would crash
                return stored[32:]
    return None


def _write(name: str, code: bytes) -> None:
    """Processes that compile at once each put a whole file in place."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as own:
                (Path(own) / name).write_bytes(hashlib.sha256(code).digest() + code)
                (Path(own) / name).replace(folder / name)
            return
    log.info("The compiled solver could not be kept. Set BFGRN_CACHE_DIR to a folder that you can write to.")
