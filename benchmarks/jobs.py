"""Whole jobs under `mxpool run`, beside stock runs: a conversion, spilling, and starting."""

import importlib.util
import pathlib
import sys
import tempfile
from collections.abc import Iterator

import mxpool as mx
from job_loops import SPILLED_BYTES
from measure import Row, figures_from, left_out

SCRIPT = pathlib.Path(__file__).with_name("job_loops.py")
MiB = 1 << 20


def _measure(name: str, budget: int | None = None) -> list[float]:
    """Seconds, and peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["-m", "mxpool", "run", "--budget", budget, "--spill-dir", folder]
        words = [*(options if budget else []), SCRIPT, name, folder]
        return list(figures_from(sys.executable, *words, TF_CPP_MIN_LOG_LEVEL="3"))


def run(ctx: mx.Context) -> Iterator[Row]:
    for name, work in [
        ("start_program", "starting a program"),
        ("start_python", "starting Python"),
    ]:
        stock, ours = _measure(name)[0], _measure(name, 1024 * MiB)[0]
        yield Row(work, "stock", stock, "s")
        note = f"{1000 * (ours - stock):.1f} ms more"
        yield Row(work, "mxpool", ours, "s", note, "10 ms more", ours - stock <= 0.01)

    work = "write and read 8 times the budget"
    rounds = [(_measure("file")[0], _measure("array", SPILLED_BYTES // 8)[0]) for _ in range(3)]
    stock, ours = map(min, zip(*rounds, strict=True))
    yield Row(work, "a plain file", stock, "s")
    yield Row(work, "mxpool", ours, "s", f"{stock / ours:.2f}x as fast", "0.5x", ours <= 2 * stock)

    if importlib.util.find_spec("tensorflow") is None:
        left_out("freezing VGG-16", "TensorFlow is not installed")
        return
    work = "freezing VGG-16 in 1 GiB"
    (stock, stock_peak), (ours, peak) = _measure("freeze"), _measure("freeze", 1024 * MiB)
    yield Row(work, "stock", stock, "s", f"peak {stock_peak / MiB:.0f} MiB")
    is_met = peak < 1450 * MiB and ours <= 2 * stock
    yield Row(work, "mxpool", ours, "s", f"peak {peak / MiB:.0f} MiB", "2x, 1450 MiB", is_met)
