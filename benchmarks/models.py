"""Module.predict beside MXNet's own, on models that MXNet builds and saves."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

import mxpool as mx
from measure import Row, speedup

SCRIPT = pathlib.Path(__file__).with_name("model_timing.py")
# (model, rows, batch sizes)
CASES = [
    ("factorisation", 20_000, (1, 1000)),
    ("factorisation_machine", 20_000, (1, 1000)),
    ("wide_and_deep", 20_000, (1, 1000)),
    ("neumf", 20_000, (1, 1000)),
    ("bag_softmax", 1000, (1, 250)),
]


def measure(python: str, *arguments: object) -> dict[str, float]:
    threads = {"OMP_NUM_THREADS": str(mx.storage.num_threads())}
    command = [python, str(SCRIPT), *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return dict(json.loads(result.stdout))


def run(ctx: mx.Context) -> Iterator[Row]:
    mxnet = os.environ.get("MXPOOL_MXNET_PYTHON")
    if not mxnet or ctx.device_type == "gpu":
        return
    for model, rows, batch_sizes in CASES:
        with tempfile.TemporaryDirectory() as folder:
            measure(mxnet, "mxnet", model, folder, 0, 0)
            for batch_size in batch_sizes:
                case = model, folder, min(rows, 200 * batch_size), batch_size
                ours, peer = (
                    measure(sys.executable, "mxpool", *case),
                    measure(mxnet, "mxnet", *case),
                )
                np.testing.assert_allclose(ours["checksum"], peer["checksum"], rtol=1e-3)
                work = f"{model}, batches of {batch_size}"
                yield speedup(work, ours["seconds"], peer["seconds"], 1)
                if model == "bag_softmax" and batch_size > 1:
                    ratio = ours["peak"] / peer["peak"]
                    note = f"{ratio:.3f} of MXNet's {peer['peak']:.0f} MiB"
                    yield Row(
                        work, "mxpool's peak memory", ours["peak"], "MiB", note, "0.1", ratio <= 0.1
                    )
