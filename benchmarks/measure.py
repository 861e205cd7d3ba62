"""Timing, and the rows that benchmarks report."""

import ctypes
import dataclasses
import json
import os
import pathlib
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

import mxpool as mx

Work = Callable[[], object]


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    who: str
    value: float
    unit: str
    note: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        value, unit = self.value, self.unit
        if unit == "s":
            scales = [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]
            scale, unit = next((pair for pair in scales if value >= pair[0]), scales[-1])
            value /= scale
        verdict = f"[{self.target}: {'met' if self.met else 'MISSED'}]" if self.target else ""
        line = f"{self.work:42} {self.who:30} {value:8.4g} {unit:5} {self.note} {verdict}"
        return line.rstrip()


def left_out(what: str, why: str) -> None:
    """gpu-check gathers these lines at the end of its report."""
    print(f"Left out: {what} ({why})", flush=True)


def mxnet_python(what: str) -> str | None:
    python = os.environ.get("MXPOOL_MXNET_PYTHON")
    if not python:
        left_out(what, "MXPOOL_MXNET_PYTHON names no Python with MXNet")
    return python


def figures_from(*command: object, **variables: str) -> Any:
    """Runs a program that prints JSON. If it fails, the error has what it said."""
    result = subprocess.run(
        list(map(str, command)), env=os.environ | variables, capture_output=True, text=True
    )
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return json.loads(result.stdout)


def torch_device(ctx: mx.Context) -> str:
    return "cuda" if ctx.device_type == "gpu" else "cpu"


def normal(ctx: mx.Context, seed: int, *shape: int) -> torch.Tensor:
    generator = torch.Generator(torch_device(ctx)).manual_seed(seed)
    return torch.randn(shape, generator=generator, device=generator.device)


def pooled(tensor: torch.Tensor) -> mx.nd.NDArray:
    """A copy in the pool of the tensor's device."""
    return mx.nd.from_dlpack(tensor).copy()


def seconds(work: Work, ctx: mx.Context) -> float:
    start = time.perf_counter()
    work()
    if ctx.device_type == "gpu":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(
    entrants: Mapping[str, Work],
    ctx: mx.Context,
    rounds: int,
    warm_up: bool = True,
    pause: float = 0.05,
) -> dict[str, float]:
    """Median seconds. The entrants take turns, so that a noisy machine hits them alike.

    The `pause` before each is for the last one's threads to stop spinning.
    """
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds + warm_up):
        for name, work in entrants.items():
            if ctx.device_type != "gpu":
                time.sleep(pause)
            times[name].append(seconds(work, ctx))
    return {name: statistics.median(each[warm_up:]) for name, each in times.items()}


def resident_growth(work: Work) -> int:
    """The peak of resident memory during the work, less what there was before, in bytes."""

    def resident(field: str) -> int:
        return int(pathlib.Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024

    ctypes.CDLL(None).malloc_trim(0)  # or what malloc has kept would be used again unseen
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS:")
    work()
    return resident("VmHWM:") - before


def speedup(work: str, ours: float, peer: float, target: float) -> Row:
    ratio = peer / ours
    return Row(work, "mxpool", ours, "s", f"{ratio:.2f}x the peer", f"{target}x", ratio >= target)


def share_of_limit(work: str, ours: float, limit: float, target: float) -> Row:
    share = 100 * limit / ours
    return Row(work, "mxpool, of the copy's speed", share, "%", "", f"{target}%", share >= target)
