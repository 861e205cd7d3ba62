"""What only a GPU pays for: copies from the host, and backing memory for the first time."""

import functools
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator

import mxpool as mx
from measure import Row, Work, normal, pooled, race, seconds, share_of_limit
from scoring import ITEMS, QUERIES

FIRST_BYTES = 8 * 2**30
TORCH_FIRST_ALLOCATION = f"""
import time, torch
torch.empty(1, device="cuda")
for _ in range(5):
    start = time.perf_counter()
    block = torch.empty({FIRST_BYTES}, dtype=torch.uint8, device="cuda")
    print(time.perf_counter() - start)
    del block
    torch.cuda.empty_cache()
"""


def uploads(ctx: mx.Context) -> Iterator[Row]:
    values = normal(ctx, 0, ITEMS, 64)
    pinned, queries = values.cpu().pin_memory(), pooled(normal(ctx, 1, QUERIES, 64))
    target, ordinary = pooled(values), pooled(values.cpu())

    def search(table: mx.nd.NDArray) -> object:
        return mx.nd.topk(mx.nd.dot(queries, table, transpose_b=True), k=10)

    entrants: dict[str, Work] = {"limit": lambda: values.copy_(pinned)}
    for name, table in [("ordinary", ordinary), ("pinned", ordinary.copyto(mx.cpu_pinned()))]:
        entrants[f"upload of {name} memory"] = functools.partial(table.copyto, target)
        entrants[f"top-10 of a table in {name} memory"] = functools.partial(search, table)
    times = race(entrants, ctx, rounds=9)
    limit = times.pop("limit")
    yield Row("upload of 732 MiB", "pinned cudaMemcpy", limit, "s")
    yield from (share_of_limit(work, time, limit, 90) for work, time in times.items())


def first_allocation(ctx: mx.Context) -> Iterator[Row]:
    times, kept = [], []
    for _ in range(5):
        ctx.empty_cache()
        times.append(seconds(lambda: kept.append(mx.nd.empty(FIRST_BYTES, ctx, "uint8")), ctx))
        kept.clear()
    setting = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    output = subprocess.check_output(
        [sys.executable, "-c", TORCH_FIRST_ALLOCATION], env=os.environ | setting
    )
    ours, peer = statistics.median(times), statistics.median(map(float, output.split()))
    work = "first allocation of 8 GiB"
    yield Row(work, "mxpool", ours, "s", f"{ours / peer:.2f} of the peer's", "2", ours <= 2 * peer)
    yield Row(work, "PyTorch, expandable segments", peer, "s")


def run(ctx: mx.Context) -> Iterator[Row]:
    yield from uploads(ctx)
    yield from first_allocation(ctx)
