"""The same scripts on their framework's own allocator, on the pool, and on preloaded peers."""

import ctypes.util
import importlib.util
import pathlib
import statistics
import sys
from collections.abc import Iterator

import mxpool as mx
from measure import Row, figures_from, left_out

SCRIPT = str(pathlib.Path(__file__).with_name("framework_loops.py"))
ROUNDS = {"cpu": 3, "cuda": 1}
LOOPS = [
    ("small", "small tensors", 1 / 1.05),
    ("training", "training", 1 / 1.05),
    ("large", "large temporaries", 2.0),
]


def _measure(who: str, *arguments: str) -> list[float]:
    launcher = ["-m", "mxpool", "run"] if who == "mxpool" else []
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3"}
    if who not in ("mxpool", "stock"):
        environment["LD_PRELOAD"] = str(ctypes.util.find_library(who))
    return list(figures_from(sys.executable, *launcher, SCRIPT, *arguments, **environment))


def _compare(
    framework: str, device: str, loop: str, work: str, target: float, peers: list[str]
) -> Iterator[Row]:
    entrants = ["mxpool", "stock", *(peers if loop == "large" else peers[-1:])]
    rounds = [
        {who: _measure(who, framework, loop, device) for who in entrants}
        for _ in range(ROUNDS[device])
    ]
    seconds, peaks = (
        {who: statistics.median(each[who][figure] for each in rounds) for who in entrants}
        for figure in (0, 1)
    )
    for who in entrants:
        note, speed = f"peak {peaks[who] / 2**20:.0f} MiB", seconds[who] / seconds["mxpool"]
        wanted = target if who == "stock" else 1.0
        if who == "mxpool" or (who != "stock" and loop != "large"):
            yield Row(work, who, seconds[who], "s", note)
        else:
            note += f"; mxpool is {speed:.2f}x as fast"
            yield Row(work, who, seconds[who], "s", note, f"{wanted:.2g}x", speed >= wanted)


def run(ctx: mx.Context) -> Iterator[Row]:
    peers = []
    for name in ("jemalloc", "mimalloc"):
        if ctypes.util.find_library(name):
            peers.append(name)
        else:
            left_out(name, "it is not installed")
    for framework in ("numpy", "torch", "tensorflow"):
        if importlib.util.find_spec(framework) is None:
            left_out(framework, "it is not installed")
            continue
        for loop, work, target in LOOPS:
            yield from _compare(framework, "cpu", loop, f"{framework}: {work}", target, peers)


def run_on_gpu(ctx: mx.Context) -> Iterator[Row]:
    """PyTorch caches large blocks on a GPU too, so there they are no case of their own."""
    for loop, work, target in LOOPS[:2]:
        yield from _compare("torch", "cuda", loop, f"torch on CUDA: {work}", target, [])
