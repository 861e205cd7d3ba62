"""Runs the Google Benchmark program, and holds its figures against their targets."""

import json
import re
import subprocess
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import mxpool as mx
from measure import Row, left_out, seconds

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


def _medians(program: str, pattern: str, repetitions: int) -> dict[str, dict[str, Any]]:
    options = [
        f"--benchmark_filter={pattern}",
        f"--benchmark_repetitions={repetitions}",
        "--benchmark_enable_random_interleaving=true",
        "--benchmark_min_time=0.1",
        "--benchmark_format=json",
    ]
    runs = json.loads(subprocess.check_output([program, *options]))["benchmarks"]
    medians = {}
    for run in sorted(
        runs, key=lambda run: (run["family_index"], run["per_family_instance_index"])
    ):
        if run.get("aggregate_name") == "median":
            name = re.sub(r"^.pu/|/real_time|/iterations:\d+|/threads:1$", "", run["run_name"])
            medians[name] = run | {"seconds": run["real_time"] * UNITS[run["time_unit"]]}
    return medians


def kernels(ctx: mx.Context, program: str) -> Iterator[Row]:
    pattern = f"^{ctx.device_type}/(copy|gather|to_|find|binary)"
    for name, run in _medians(program, pattern, 3).items():
        note = (
            "" if re.match("find|binary", name) else f"{run['bytes_per_second'] / 1e9:.1f} GB/s out"
        )
        yield Row(
            name, "std::lower_bound" if "binary" in name else "mxpool", run["seconds"], "s", note
        )


def _torch_churn(ctx: mx.Context, count: int) -> float:
    rng = np.random.default_rng(0)
    sizes = np.exp2(rng.uniform(8, 18, 100_000)).astype(int).tolist()
    steps = list(zip(rng.integers(count, size=len(sizes)).tolist(), sizes, strict=True))
    torch.cuda.init()
    allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
    free = torch._C._cuda_cudaCachingAllocator_raw_delete
    live = [allocate(size, 0) for size in sizes[:count]]

    def churn() -> None:
        for slot, size in steps:
            free(live[slot])
            live[slot] = allocate(size, 0)

    churn()
    elapsed = seconds(churn, ctx)
    for block in live:
        free(block)
    return elapsed / len(steps)


def allocators(ctx: mx.Context, program: str) -> Iterator[Row]:
    on_gpu = ctx.device_type == "gpu"
    runs = _medians(program, f"^{ctx.device_type}/(churn|pages)", 2 if on_gpu else 5)
    for name, run in runs.items():
        time = run["seconds"]
        if name.startswith("pages"):
            calls, steady = run["page_calls"], name == "pages_stay"
            work = "12 and 16 MiB in turn, " + ("ample budget" if steady else "pages must move")
            target = "no calls" if steady else ""
            yield Row(work, "mxpool", time, "s", f"{calls:.3g} page calls each", target, calls == 0)
            continue
        _, who, count, *threads = name.split("/")
        work = f"allocate + free, {count} live" + (", 2 threads" if threads else "")
        if who == "mxpool" and not threads and not on_gpu:
            peer = runs[f"churn/glibc/{count}"]["seconds"]
            yield Row(work, who, time, "s", "", "no slower than glibc", time <= peer)
        elif who == "mxpool_c" and (rival := runs.get(name.replace(who, "mimalloc"))):
            ratio = time / rival["seconds"]
            note = f"{ratio:.2f}x mimalloc's time"
            yield Row(work, "mxpool, C interface", time, "s", note, "1.3x", ratio <= 1.3)
        else:
            yield Row(work, who, time, "s")
    if not on_gpu and "churn/mimalloc/1000" not in runs:
        left_out("mimalloc", "it is not installed")
    growth = runs["churn/mxpool/100000"]["seconds"] / runs["churn/mxpool/1000"]["seconds"]
    yield Row("cost at 100,000 live over 1,000", "mxpool", growth, "x", "", "2x", growth <= 2)
    if on_gpu:
        for live in (1000, 100_000):
            time = _torch_churn(ctx, live)
            yield Row(f"allocate + free, {live} live", "PyTorch", time, "s", "through Python")
