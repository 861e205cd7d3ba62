"""Five recommenders, written for MXNet. Run as a script, it has MXNet save and score them."""

import dataclasses
import sys

import numpy as np


@dataclasses.dataclass
class Sizes:
    users: int
    items: int
    features: int
    width: int


SMALL, LARGE = Sizes(50, 300, 400, 8), Sizes(100_000, 200_000, 100_000, 64)


@dataclasses.dataclass
class Model:
    symbol: object
    inputs: dict  # name: (kind, the shape of a row, a limit for ids)
    label: str = "label"
    sparse: tuple = ()


def embed(mx, ids, name, rows, width):
    return mx.sym.Embedding(ids, input_dim=rows, output_dim=width, name=name)


def layers(mx, data, widths):
    for number, width in enumerate(widths):
        data = mx.sym.FullyConnected(data, num_hidden=width, name=f"fc{number}")
        data = mx.sym.Dropout(mx.sym.Activation(data, act_type="relu"), p=0.2)
    return data


def user_and_item(sizes):
    return {"user": ("ids", (), sizes.users), "item": ("ids", (), sizes.items)}


def factorisation(mx, sizes):
    user = embed(mx, mx.sym.var("user"), "users", sizes.users, sizes.width)
    item = embed(mx, mx.sym.var("item"), "items", sizes.items, sizes.width)
    score = mx.sym.Flatten(mx.sym.sum(user * item, axis=1))
    return Model(mx.sym.LinearRegressionOutput(score, mx.sym.var("label")), user_and_item(sizes))


def factorisation_machine(mx, sizes):
    x = mx.sym.var("data", stype="csr")
    v = mx.sym.var("v", shape=(sizes.features, 16), stype="row_sparse")
    w = mx.sym.var("w", shape=(sizes.features, 1), stype="row_sparse")
    linear = mx.sym.broadcast_add(mx.sym.dot(x, w), mx.sym.var("w0", shape=(1,)))
    own = mx.sym.dot(mx.sym.square(x), mx.sym._internal._square_sum(v, axis=1, keepdims=True))
    pairs = 0.5 * mx.sym.square(mx.sym.dot(x, v))
    score = mx.sym.sum(mx.sym.Concat(linear, pairs, dim=1), axis=1, keepdims=True) + 0.5 * -own
    output = mx.sym.LogisticRegressionOutput(score, mx.sym.var("label"))
    return Model(output, {"data": ("csr", (sizes.features,), 0)}, sparse=("v", "w"))


def wide_and_deep(mx, sizes):
    weight = mx.sym.var("wide_weight", shape=(sizes.features, 2), stype="row_sparse")
    wide = mx.sym.sparse.dot(mx.sym.var("crosses", stype="csr"), weight)
    data = mx.sym.var("fields")
    ids = mx.sym.split(
        mx.sym.slice(data, begin=(0, 0), end=(None, 6)), num_outputs=6, squeeze_axis=1
    )
    parts = [embed(mx, each, f"field{i}", sizes.users, 8) for i, each in enumerate(ids)]
    numbers = mx.sym.BatchNorm(
        mx.sym.slice_axis(data, axis=1, begin=6, end=None) / sizes.users, fix_gamma=False
    )
    deep = layers(mx, mx.sym.concat(numbers, *parts, dim=1), [4 * sizes.width, 2 * sizes.width])
    output = mx.sym.SoftmaxOutput(
        wide + mx.sym.FullyConnected(deep, num_hidden=2), mx.sym.var("label")
    )
    inputs = {"crosses": ("csr", (sizes.features,), 0), "fields": ("ids", (10,), sizes.users)}
    return Model(output, inputs, sparse=("wide_weight",))


def neumf(mx, sizes):
    user, item = mx.sym.var("user"), mx.sym.var("item")
    pairs = [
        (
            embed(mx, user, f"{kind}_users", sizes.users, sizes.width),
            embed(mx, item, f"{kind}_items", sizes.items, sizes.width),
        )
        for kind in ("gmf", "mlp")
    ]
    deep = layers(
        mx, mx.sym.concat(*pairs[1], dim=1), [2 * sizes.width, sizes.width, sizes.width // 2]
    )
    score = mx.sym.FullyConnected(
        mx.sym.concat(pairs[0][0] * pairs[0][1], deep, dim=1), num_hidden=1
    )
    return Model(mx.sym.LogisticRegressionOutput(score, mx.sym.var("label")), user_and_item(sizes))


def bag_softmax(mx, sizes):
    bag = mx.sym.mean(embed(mx, mx.sym.var("history"), "items", sizes.items, sizes.width), axis=1)
    scores = mx.sym.FullyConnected(
        layers(mx, bag, [2 * sizes.width, sizes.width]), num_hidden=sizes.items, name="wide"
    )
    return Model(
        mx.sym.SoftmaxOutput(scores, mx.sym.var("label")), {"history": ("ids", (20,), sizes.items)}
    )


MODELS = {
    each.__name__: each
    for each in (factorisation, factorisation_machine, wide_and_deep, neumf, bag_softmax)
}


def inputs(mx, model, rows):
    rng, arrays = np.random.default_rng(1), {}
    for name, (kind, shape, limit) in model.inputs.items():
        if kind == "ids":
            arrays[name] = rng.integers(limit, size=(rows, *shape))
            continue
        stride = shape[0] // 40
        columns = rng.integers(stride, size=(rows, 40)) + stride * np.arange(40)
        parts = rng.random(40 * rows, np.float32), columns.ravel(), 40 * np.arange(rows + 1)
        arrays[name] = mx.nd.sparse.csr_matrix(parts, shape=(rows, *shape))
    return arrays


def save(mx, model, prefix):
    """Needs the real MXNet, to work out the shapes."""
    rng, symbol = np.random.default_rng(0), model.symbol
    shapes, _, state_shapes = symbol.infer_shape(
        **{name: (2, *row[1]) for name, row in model.inputs.items()}
    )
    params = {}
    for name, shape in zip(symbol.list_arguments(), shapes, strict=True):
        if name not in [*model.inputs, model.label]:
            scale = 0.1 if name in model.sparse else min(0.5, 1.5 / shape[-1] ** 0.5)
            params[name] = mx.nd.array(scale * rng.standard_normal(shape, np.float32))
    for name in model.sparse:
        params[name][::3] = 0
        params[name] = params[name].tostype("row_sparse")
    states = [mx.nd.array(0.5 + rng.random(shape)) for shape in state_shapes]
    mx.model.save_checkpoint(
        prefix, 0, symbol, params, dict(zip(symbol.list_auxiliary_states(), states, strict=True))
    )


def load(mx, model, prefix, batches, **options):
    module = mx.mod.Module.load(
        prefix, 0, data_names=sorted(model.inputs), label_names=[model.label], **options
    )
    module.bind(batches.provide_data, for_training=False)
    return module


if __name__ == "__main__":
    import mxnet

    for title, build in MODELS.items():
        built, path = build(mxnet, SMALL), f"{sys.argv[1]}/{title}"
        save(mxnet, built, path)
        data = mxnet.io.NDArrayIter(
            inputs(mxnet, built, 48), batch_size=16, last_batch_handle="discard"
        )
        np.save(f"{path}.npy", load(mxnet, built, path, data).predict(data).asnumpy())
