"""Reads ten values of a (1000, 2997129) sparse embedding, then all of it, inside 256 MiB.

Then it trains a softmax whose scores alone would not fit in that budget.
"""

import argparse
import resource
import sys
import time

import numpy as np
from tqdm import tqdm

import mxpool as mx

TABLE_ROWS, STORED_ROWS, WIDTH, BATCH = 100_000, 16, 2_997_129, 1000
CLASSES, DEPTH, USERS, STEPS = 300_000, 32, 256, 8
MIB, GIB = 2**20, 2**30


def read(ctx: mx.Context) -> None:
    rng = np.random.default_rng(0)
    rows = rng.random((STORED_ROWS, WIDTH), np.float32)
    row_ids = np.sort(rng.choice(TABLE_ROWS, STORED_ROWS, replace=False))
    slots = rng.integers(STORED_ROWS, size=BATCH)
    weight = mx.nd.sparse.row_sparse_array((rows, row_ids), shape=(TABLE_ROWS, WIDTH), ctx=ctx)
    ids = mx.nd.array(row_ids[slots], ctx=ctx)
    out = mx.nd.contrib.SparseEmbedding(ids, weight, input_dim=TABLE_ROWS, output_dim=WIDTH)

    values = out[1][:10].as_in_context(mx.cpu())
    print(f"\nThe output has shape {out.shape}. out[1][:10] is{values}")
    if not np.array_equal(values.asnumpy(), rows[slots[1], :10]):
        sys.exit("That differs from NumPy's values.")
    print("That equals NumPy's values.\n")
    print(f"out.explain() says:\n{out.explain()}")

    total = out.size * rows.itemsize
    start = time.perf_counter()
    with tqdm(
        desc="Streaming all of it", total=total, unit="B", unit_scale=True, unit_divisor=1024
    ) as bar:
        for (batch, columns), block in out.iter_chunks():
            if not np.array_equal(block[:, -1], rows[slots[batch], columns.stop - 1]):
                sys.exit(f"The block at {batch}, {columns} differs from NumPy's values.")
            bar.update(block.nbytes)
    print(f"Streamed {total / GIB:.1f} GiB in {time.perf_counter() - start:.2f} s.\n")

    stats = mx.storage.stats(ctx)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"Peak of the pool       {stats.peak_committed / MIB:7.0f} MiB, of a budget of 256 MiB")
    print(f"Peak of the process    {resident / MIB:7.0f} MiB, with NumPy's own copy of the rows")
    print(f"Materialising it needs {(total + stats.in_use) / MIB:7.0f} MiB")


def train(ctx: mx.Context) -> None:
    mx.random.seed(0)
    mx.storage.reset_peak(ctx)
    user = mx.sym.Embedding(mx.sym.var("data"), None, USERS, DEPTH, sparse_grad=True)
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(user, num_hidden=CLASSES), name="softmax")
    labels = np.random.default_rng(0).integers(CLASSES, size=USERS)
    batches = mx.io.NDArrayIter(np.arange(USERS), labels, batch_size=USERS)
    module, losses = mx.mod.Module(net, context=ctx), []
    module.bind(batches.provide_data, batches.provide_label)
    module.init_params(mx.init.Normal(0.1))
    module.init_optimizer(optimizer="adagrad", optimizer_params={"learning_rate": 0.2})

    print(f"\nTraining an exact softmax over {CLASSES:,} classes, on a batch of {USERS}:")
    batch, start = batches.next(), time.perf_counter()
    for step in range(STEPS):
        module.forward_backward(batch)
        module.update()
        metric = mx.metric.CrossEntropy()
        module.update_metric(metric, batch.label)
        losses.append(metric.get()[1])
        print(f"  step {step + 1}   loss {losses[-1]:6.3f}", flush=True)
    if not losses[-1] < losses[0] / 2:
        sys.exit("The loss should have fallen further.")
    peak, scores = mx.storage.stats(ctx).peak_in_use / MIB, USERS * CLASSES * 4 / MIB
    print(f"That took {time.perf_counter() - start:.1f} s and {peak:.0f} MiB, with the weights.")
    print(f"The scores alone would take {scores:.0f} MiB, and their gradient as much again.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", choices=["cpu", "gpu"], help="default: a GPU, if any")
    device = parser.parse_args().device or ("gpu" if mx.context.num_gpus() else "cpu")
    ctx = mx.Context(device)
    print(f"Running on {ctx}.")
    mx.storage.set_budget(ctx, "256MiB")
    read(ctx)
    train(ctx)


if __name__ == "__main__":
    main()
