"""An id out of range raises, unless clipping was asked for or saved in the graph."""

import numpy as np
import pytest

import mxpool as mx
from mxpool import autograd, nd, sym
from support import array, assert_same

TABLE = np.arange(9, dtype=np.float32).reshape(3, 3) + 1
NAMES = ["Embedding", "take", "pick", "batch_take"]
BAD = np.float32([1, 99, -1])
CLIPPED = [1, 2, 0]


def look_up(name, table, ids, library=nd, **settings):
    if name == "Embedding":
        return library.Embedding(ids, table, input_dim=3, output_dim=3, **settings)
    return getattr(library, name)(table, ids, **settings)


def places(name, ids):
    """NumPy's index for that lookup."""
    return ids if name in ("Embedding", "take") else (np.arange(3), ids)


def gradient(name, ids):
    counts = np.zeros_like(TABLE)
    np.add.at(counts, places(name, ids), 1)
    return counts


def graph(name, **settings):
    """As it comes out of a file."""
    table = sym.var("weight", shape=(3, 3))
    return sym.load_json(look_up(name, table, sym.var("data"), sym, **settings).tojson())


def module_of(symbol, **settings):
    module = mx.mod.Module(symbol, label_names=None, **settings)
    module.bind([("data", (3,))])
    module.set_params({"weight": array(TABLE)}, {})
    module.init_optimizer(optimizer_params={"learning_rate": 1, "rescale_grad": 1})
    return module


def train(module, ids):
    module.forward(mx.io.DataBatch([array(ids)]), is_train=True)
    module.backward([nd.ones(module.get_outputs()[0].shape)])
    module.update()
    return module.get_params()[0]["weight"]


def executors(symbol, **settings):
    bound = symbol.bind(
        mx.current_context(), {"data": nd.zeros(3), "weight": array(TABLE)}, **settings
    )
    simple = symbol.simple_bind(mx.current_context(), data=(3,), **settings)
    simple.arg_dict["weight"][:] = TABLE
    return bound, simple, simple.reshape(data=(3,))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("bad", [3, 99, -4])
def test_a_bad_id_raises_at_the_call(name, dtype, bad):
    ids = np.array([1, bad, 0], dtype)
    for table, given in ((array(TABLE), array(ids)), (array(TABLE) * 2, array(ids - 1) + 1)):
        with pytest.raises(IndexError, match=rf"(?<![\d-]){bad}\b"):
            look_up(name, table, given)
    with pytest.raises(IndexError):
        look_up(name, TABLE, ids)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("bad", [np.int64(2**32 + 1), np.float32("inf"), np.float32("nan")])
def test_an_id_is_not_cut_to_fit(name, bad):
    with pytest.raises(IndexError):
        look_up(name, array(TABLE), array(np.full(3, bad)))


def test_padding_of_minus_one_is_no_row_of_an_embedding():
    for stype in ("default", "row_sparse"):
        with pytest.raises(IndexError, match="-1"):
            look_up("Embedding", array(TABLE).tostype(stype), nd.array([0, -1]))


def test_methods_and_other_axes_raise_too():
    table, ids = array(TABLE[:, :2]), nd.array([0, 2, 1])
    assert_same(table.take(ids), TABLE[[0, 2, 1], :2])
    for call in (lambda: table.take(ids, axis=1), lambda: table.pick(ids), lambda: table[:, ids]):
        with pytest.raises(IndexError):
            call()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("mode", "ids", "rows"), [(None, [2, 0, 2], [2, 0, 2]), ("clip", BAD, CLIPPED)]
)
def test_values_and_gradients(name, mode, ids, rows):
    table = array(TABLE)
    table.attach_grad()
    with autograd.record():
        with pytest.raises(IndexError, match="99"):
            look_up(name, table, array(BAD))
        result = look_up(name, table, nd.array(ids), mode=mode)
    result.backward()
    assert_same(result, TABLE[places(name, rows)])
    assert_same(table.grad, gradient(name, rows))


@pytest.mark.parametrize("name", NAMES)
def test_an_unknown_mode_raises(name):
    with pytest.raises(ValueError, match="clip"):
        look_up(name, array(TABLE), nd.zeros(3), mode="nearest")


@pytest.mark.parametrize(
    ("name", "settings"),
    [("Embedding", {}), ("Embedding", {"sparse_grad": True}), ("take", {"mode": "raise"})],
)
def test_a_graph_raises_and_trains_nothing(name, settings):
    symbol, good = graph(name, **settings), np.float32([2, 0, 2])
    module = module_of(symbol)
    for call in (
        lambda: module.predict(array(BAD)),
        lambda: module.predict(mx.io.NDArrayIter(np.hstack([good, BAD]), batch_size=3)),
        lambda: train(module, BAD),
        lambda: symbol.eval(data=array(BAD), weight=array(TABLE)),
    ):
        with pytest.raises(IndexError, match="99"):
            call()
    for executor in executors(symbol):
        for is_train in (False, True):
            with pytest.raises(IndexError, match="99"):
                executor.forward(is_train, data=array(BAD))
    assert_same(train(module, good), TABLE - gradient(name, [2, 0, 2]))


@pytest.mark.parametrize(
    ("name", "saved", "settings", "rows"),
    [
        ("Embedding", {}, {"clip_ids": True}, CLIPPED),
        ("Embedding", {"sparse_grad": True}, {"clip_ids": True}, CLIPPED),
        ("take", {}, {}, CLIPPED),
        ("take", {"mode": "clip"}, {}, CLIPPED),
        ("take", {"mode": "wrap"}, {}, [1, 0, 2]),
        ("take", {"mode": "wrap"}, {"clip_ids": True}, [1, 0, 2]),
        ("pick", {}, {}, CLIPPED),
        ("pick", {"mode": "wrap"}, {}, [1, 0, 2]),
    ],
)
def test_a_graph_follows_its_saved_mode_or_clip_ids(name, saved, settings, rows):
    symbol, expected = graph(name, **saved), TABLE[places(name, rows)]
    for executor in executors(symbol, **settings):
        for is_train in (False, True):
            assert_same(executor.forward(is_train, data=array(BAD))[0], expected)
    module = module_of(symbol, **settings)
    assert_same(module.predict(array(BAD)), expected)
    assert_same(train(module, BAD), TABLE - gradient(name, rows))


def test_clip_ids_belongs_to_the_module_and_not_to_its_checkpoint(tmp_path):
    module_of(graph("Embedding"), clip_ids=True).save_checkpoint(tmp_path / "m", 0)
    strict, lenient = (
        mx.mod.Module.load(tmp_path / "m", 0, label_names=None, clip_ids=each)
        for each in (False, True)
    )
    for module in (strict, lenient):
        module.bind([("data", (3,))], for_training=False)
    assert_same(lenient.predict(array(BAD)), TABLE[CLIPPED])
    with pytest.raises(IndexError, match="99"):
        strict.predict(array(BAD))


@pytest.mark.parametrize("sparse_grad", [False, True])
def test_fit_raises_unless_ids_are_clipped(sparse_grad):
    def fitted(ids, **settings):
        rows = graph("Embedding", sparse_grad=sparse_grad)
        module = mx.mod.Module(sym.SoftmaxOutput(rows, name="softmax"), **settings)
        batches = mx.io.NDArrayIter(np.float32(ids), np.float32([0, 1, 2]), batch_size=3)
        module.fit(batches, arg_params={"weight": array(TABLE)}, num_epoch=2)
        return module.get_params()[0]["weight"].asnumpy()

    with pytest.raises(IndexError, match="99"):
        fitted(BAD)
    assert_same(fitted(BAD, clip_ids=True), fitted(CLIPPED))
    assert (fitted(CLIPPED) != TABLE).all()
