"""2^20 random ids into 2,997,129 rows, checked and gathered into an array that exists already."""

import functools
import os
import pathlib
import subprocess
from collections.abc import Iterator

import numpy as np
import torch

import mxpool as mx
from measure import Row, left_out, mxnet_python, race, share_of_limit, speedup, torch_device

ROWS, IDS = 2_997_129, 2**20


def dense(ctx: mx.Context, width: int) -> Iterator[Row]:
    rng, device = np.random.default_rng(0), torch_device(ctx)
    values, picks = rng.random((ROWS, width), np.float32), rng.integers(ROWS, size=IDS)
    table, ids = mx.nd.array(values, ctx), mx.nd.array(picks, ctx, "int64")
    out = mx.nd.empty((IDS, width), ctx)
    torch_table, torch_ids = torch.tensor(values, device=device), torch.tensor(picks, device=device)
    torch_out = torch.empty((IDS, width), device=device)
    # PyTorch's host memory has small pages, so it also runs on the pool's huge ones.
    lent_table, lent_out = torch.from_dlpack(table.copy()), torch.from_dlpack(out.copy())
    times = race(
        {
            "mxpool": lambda: mx.nd.Embedding(ids, table, ROWS, width, out=out),
            "own": lambda: torch.index_select(torch_table, 0, torch_ids, out=torch_out),
            "lent": lambda: torch.index_select(lent_table, 0, torch_ids, out=lent_out),
            "copy": lambda: lent_out.copy_(lent_table[:IDS]),
        },
        ctx,
        rounds=15,
    )
    np.testing.assert_array_equal(out[::97].asnumpy(), values[picks[::97]])
    work = f"dense lookup, {width} floats a row"
    on_gpu = ctx.device_type == "gpu"
    yield speedup(work, times["mxpool"], min(times["own"], times["lent"]), 1.0 if on_gpu else 1.3)
    yield Row(work, "PyTorch index_select", times["own"], "s")
    yield Row(work, "the same on the pool's memory", times["lent"], "s")
    yield Row(work, "a plain copy of as much", times["copy"], "s")
    if on_gpu:
        yield share_of_limit(work, times["mxpool"], times["copy"], 85)


def row_sparse(ctx: mx.Context, width: int, python: str | None) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    stored = np.sort(rng.choice(ROWS, ROWS // 10, replace=False))
    values = rng.random((len(stored), width), np.float32)
    table = mx.nd.sparse.row_sparse_array((values, stored), shape=(ROWS, width), ctx=ctx)
    ids, out = (
        mx.nd.array(rng.integers(ROWS, size=IDS), ctx, "int64"),
        mx.nd.empty((IDS, width), ctx),
    )

    def look_up() -> None:
        ids[0] = 0  # or a GPU would remember having checked them
        mx.nd.Embedding(ids, table, ROWS, width, out=out)

    ours = race({"": look_up}, ctx, rounds=15)[""]

    work = f"row_sparse lookup, {width} floats a row"
    if not python:
        yield Row(work, "mxpool", ours, "s")
        return
    script = pathlib.Path(__file__).with_name("mxnet_lookup.py")
    threads = {"OMP_NUM_THREADS": str(mx.storage.num_threads())}
    command = [python, str(script), str(ROWS), str(IDS), str(width)]
    peer = float(subprocess.check_output(command, env=os.environ | threads))
    yield speedup(work, ours, peer, 3)
    yield Row(work, "MXNet SparseEmbedding", peer, "s")


def run(ctx: mx.Context) -> Iterator[Row]:
    python = None
    if ctx.device_type == "gpu":
        left_out("MXNet's row_sparse lookups", "that peer runs on the CPU")
    else:
        python = mxnet_python("MXNet's row_sparse lookups")
    for benchmark in (dense, functools.partial(row_sparse, python=python)):
        for width in (16, 64, 128):
            yield from benchmark(ctx, width)
            ctx.empty_cache()
