"""The same MXNet scripts on MXNet's own storage and on the pool."""

import json
import os
import pathlib
import statistics
import subprocess
from collections.abc import Iterator

import mxpool as mx
from measure import Row, mxnet_python

LOOPS = [
    ("training", "MXNet: 30 training steps", 1.0),
    ("sparse", "MXNet: 30 sparse training steps", 1.0),
    ("varying", "MXNet: 30 large batches of varying shape", 1.5),
]


def run(ctx: mx.Context) -> Iterator[Row]:
    python = mxnet_python("mxnet")
    if not python:
        return
    script = str(pathlib.Path(__file__).with_name("mxnet_loops.py"))
    environment = os.environ | {
        "PYTHONPATH": str(pathlib.Path(mx.__file__).parents[1]),
        "OMP_NUM_THREADS": str(mx.storage.num_threads()),
    }

    def measure(*command: str) -> tuple[float, int]:
        seconds, peak = json.loads(subprocess.check_output([python, *command], env=environment))
        return seconds, peak

    for name, work, target in LOOPS:
        rounds = [
            (*measure(script, name), *measure("-m", "mxpool", "run", script, name))
            for _ in range(5)
        ]
        stock, stock_peak, ours, our_peak = map(statistics.median, zip(*rounds, strict=True))
        note = f"{stock / ours:.2f}x the peer, peak {our_peak / 2**20:.0f} MiB"
        yield Row(work, "on mxpool", ours, "s", note, f"{target}x", stock / ours >= target)
        yield Row(work, "stock", stock, "s", f"peak {stock_peak / 2**20:.0f} MiB")
