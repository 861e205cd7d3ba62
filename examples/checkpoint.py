"""MXNet's prediction loop on a checkpoint with a (1000, 2997129) output, inside 64 MiB."""

import sys
import tempfile
import time

import numpy as np

import mxpool as mx

USERS, ITEMS = 5000, 2_997_129


def save_checkpoint(prefix: str) -> None:
    """Of a model whose score for user u and item i is u + i % 1024."""
    user = mx.sym.contrib.SparseEmbedding(
        mx.sym.var("data"), input_dim=USERS, output_dim=2, name="users"
    )
    scores = mx.sym.FullyConnected(user, num_hidden=ITEMS, no_bias=True, name="items")
    params = {
        "users_weight": mx.nd.array(np.c_[np.ones(USERS), np.arange(USERS)]).tostype("row_sparse"),
        "items_weight": mx.nd.array(np.c_[np.arange(ITEMS) % 1024, np.ones(ITEMS)]),
    }
    mx.model.save_checkpoint(prefix, 0, scores, params, {})


def main(prefix: str) -> None:
    ctx = mx.gpu(0) if mx.context.num_gpus() else mx.cpu()
    mx.storage.set_budget(ctx, "64MiB")
    save_checkpoint(prefix)
    test_iter = mx.io.NDArrayIter(np.arange(USERS), batch_size=1000)
    model = mx.mod.Module.load(prefix, 0, context=ctx)
    model.bind(test_iter.provide_data, for_training=False)

    print(f"\nA checkpoint's (1000, {ITEMS}) predictions on {ctx}, in a budget of 64 MiB:")
    for preds, i_batch, _batch in model.iter_predict(test_iter, num_batch=3):
        a = preds[0][1][:10]
        print(a.as_in_context(mx.cpu()))
        if not np.array_equal(a.asnumpy(), 1000 * i_batch + 1 + np.arange(10)):
            sys.exit("Those are not the model's scores.")

    start = time.perf_counter()
    best = mx.nd.topk(preds[0], k=3, dtype="int64").asnumpy()
    print(f"\nThe best items of all 1000 users took {time.perf_counter() - start:.2f} s: {best[0]}")
    if (best != [1023, 2047, 3071]).any():
        sys.exit("Those are not the model's best items.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(f"{folder}/model")
