"""Prints the median seconds of MXNet's row_sparse lookup. Runs in MXNet's own environment."""

import statistics
import sys
import time

import mxnet as mx
import numpy as np


def main(rows: int, count: int, width: int) -> None:
    rng = np.random.default_rng(0)
    stored = np.sort(rng.choice(rows, rows // 10, replace=False))
    values = rng.random((len(stored), width), np.float32)
    table = mx.nd.sparse.row_sparse_array((values, stored), shape=(rows, width))
    ids = mx.nd.array(rng.integers(rows, size=count), dtype="int64")
    out = mx.nd.zeros((count, width))
    times = []
    for _ in range(16):
        start = time.perf_counter()
        mx.nd.contrib.SparseEmbedding(ids, table, input_dim=rows, output_dim=width, out=out)
        out.wait_to_read()
        times.append(time.perf_counter() - start)
    print(statistics.median(times[1:]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
