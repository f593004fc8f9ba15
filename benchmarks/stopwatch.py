"""What the timings share: fresh processes, their caches, their memory, and the machine."""

import compileall
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import torch
import typer
from harness import kept

import shift140
from shift140.encode.hardware import detect_hardware

TIMED = Path(__file__).with_name("timed.py").resolve()
PROGRAM = Path(sys.executable).with_name("shift140")
LAST_CACHE = "cache"  # as the last process left it
# A child's peak memory starts at its parent's, so a small parent stands between.
MEASURED = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(*command: object, cache: str | None = None) -> str:
    """The last line that a command prints, with an empty cache or a copy of the named one."""
    if cache != LAST_CACHE:
        shutil.rmtree(LAST_CACHE, ignore_errors=True)
        if cache:
            shutil.copytree(cache, LAST_CACHE)
    environment = os.environ | {"SHIFT140_CACHE": LAST_CACHE, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout.splitlines()[-1]


def timed(*work: object, python: object = sys.executable, repeats: int = 1, cache: str | None = None) -> float:
    return median(float(run(python, TIMED, *work, cache=cache)) for _ in range(repeats))


def whole_process(*command: object, cache: str | None = None) -> dict[str, float]:
    """Seconds, and peak memory in GB as Linux counts it."""
    seconds, kibibytes = run(sys.executable, "-S", "-c", MEASURED, *command, cache=cache).split()
    return {"seconds": float(seconds), "GB": int(kibibytes) * 1024 / 1e9}


def machine() -> dict[str, Any]:
    features = [*filter(torch.cpu.get_capabilities().get, ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16"))]
    versions = {name: version(name) for name in ("torch", "onnxruntime", "sentence-transformers")}
    return {"name": detect_hardware("cpu").name, "features": features, "versions": versions}


def on_this_machine(file: Path) -> Callable[[str, Callable[[], Any]], Any]:
    """Print the machine, and return `kept` for a file that holds no other machine's timings."""
    compileall.compile_dir(Path(shift140.__file__).parent, quiet=1)  # as pip does, and has done for the peers
    print(stored := kept(file, "machine", lambda: machine() | {"float32 GFLOP/s": 1000 / timed("peak")}), end="\n\n")
    if stored | machine() != stored:
        raise typer.BadParameter(f"{file} holds another machine's timings; give a new folder.", param_hint="--out")
    return partial(kept, file)
