"""Module.predict beside MXNet's own, on models that MXNet builds and saves."""

import pathlib
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

import mxpool as mx
from measure import Row, figures_from, mxnet_python, speedup

SCRIPT = pathlib.Path(__file__).with_name("model_timing.py")
# Each model, with pairs of rows and batch size.
CASES = [
    ("factorisation", ((200, 1), (20_000, 1000))),
    ("factorisation_machine", ((200, 1), (20_000, 1000))),
    ("wide_and_deep", ((200, 1), (20_000, 1000))),
    ("neumf", ((200, 1), (20_000, 1000))),
    ("bag_softmax", ((100, 1), (1000, 250))),
]


def measure(python: str, *arguments: object) -> dict[str, float]:
    threads = {"OMP_NUM_THREADS": str(mx.storage.num_threads())}
    return dict(figures_from(python, SCRIPT, *arguments, **threads))


def run(ctx: mx.Context) -> Iterator[Row]:
    mxnet = mxnet_python("models")
    if not mxnet:
        return
    for model, sizes in CASES:
        with tempfile.TemporaryDirectory() as folder:
            measure(mxnet, "mxnet", model, folder, 0, 0)
            for rows, batch_size in sizes:
                case = model, folder, rows, batch_size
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
