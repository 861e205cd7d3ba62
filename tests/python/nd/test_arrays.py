import copy
import itertools
import threading

import numpy as np
import pytest

import mxpool as mx
from support import DTYPES, array, assert_same, from_chunks, spare_budget


def test_integers_beyond_2_to_the_24_stay_int64():
    assert mx.nd.array([1, 2**24]).dtype == np.float32
    assert mx.nd.array(np.float64([2.0**40])).dtype == np.float32
    assert_same(mx.nd.array([[1, 2**24 + 1]]), np.int64([[1, 2**24 + 1]]))
    assert_same(mx.nd.array(np.int32([-(2**24) - 1])), np.int64([-(2**24) - 1]))


@pytest.mark.parametrize("dtype", ["int16", "uint64", ">f8"])
def test_any_numpy_layout_is_a_source(dtype):
    values = np.arange(12).reshape(3, 4).astype(dtype)
    assert_same(mx.nd.array(values.T[::-1]), values.T[::-1].astype("float32"))


@pytest.mark.parametrize(("source", "target"), list(itertools.product(DTYPES, DTYPES)))
def test_astype(source, target):
    values = (np.arange(1, 1004) * 0.37 % 120).astype(source)
    assert_same(array(values)[1:].astype(target), values[1:].astype(target))


def test_float16_conversions_keep_every_bit():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_same(array(halves).astype("float32"), halves.astype("float32"))
    floats = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    converted = array(floats).astype("float16")
    with np.errstate(all="ignore"):
        assert_same(converted, floats.astype("float16"))
    in_short_runs = [converted[at : at + 3].asnumpy() for at in range(0, 3000, 3)]
    assert np.concatenate(in_short_runs).tobytes() == converted.asnumpy()[:3000].tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_arrays(shape):
    ones, expected = mx.nd.ones(shape), np.ones(shape, "float32")
    assert_same(ones.astype("int8").copy(), expected.astype("int8"))
    assert_same(from_chunks(ones), expected)
    assert repr(ones).startswith(f"\n{expected}\n")


@pytest.mark.parametrize("shape", [(3,), (2000,), (7, 8, 30), (1, 6, 400), (9, 9, 2, 9)])
def test_repr_is_numpys(shape, ctx):
    values = np.random.default_rng(0).normal(size=shape).astype("float32")
    tag = f"<NDArray {'x'.join(map(str, shape))} @{ctx}>"
    assert repr(array(values)) == f"\n{values}\n{tag}"
    with np.printoptions(edgeitems=1, threshold=2):
        assert str(array(values)) == f"\n{values}\n{tag}"


def test_contexts(ctx):
    assert mx.cpu(0) == mx.Context("cpu") != mx.cpu(1)
    seen = []
    with mx.cpu(1):
        a = mx.nd.ones(2)
        thread = threading.Thread(target=lambda: seen.append(mx.current_context()))
        thread.start()
        thread.join()
    assert (a.context, seen, mx.current_context()) == (mx.cpu(1), [mx.cpu(0)], ctx)
    assert a.as_in_context(mx.cpu(1)) is a
    for other in (mx.cpu(0), mx.cpu_pinned(), ctx):
        moved = a.as_in_context(other)
        assert moved.ctx == other
        assert_same(moved.as_in_context(ctx).as_in_context(other), np.ones(2, "float32"))


def test_copies_share_nothing():
    a = mx.nd.arange(6)
    copies = [a.copy(), copy.deepcopy(a), a.materialize(), a.astype("float32"), mx.nd.array(a)]
    copies += [a.tostype("default"), mx.nd.reshape(a, (6,)), a.copyto(mx.nd.empty(6))]
    a[:] = -1
    for duplicate in copies:
        assert_same(duplicate, np.arange(6, dtype="float32"))
        duplicate[0] = 9
    assert_same(a, np.full(6, -1, "float32"))
    with pytest.warns(RuntimeWarning, match="itself"):
        assert a.copyto(a) is False


@pytest.mark.parametrize("dtype", DTYPES)
def test_to_npy(tmp_path, dtype):
    values = np.random.default_rng(0).integers(0, 3, (30, 7001)).astype(dtype)
    lazy = array(values)[::-1, 1:]
    with spare_budget(2 << 20):
        lazy.to_npy(tmp_path / "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), values[::-1, 1:])
    assert [path.name for path in tmp_path.iterdir()] == ["out.npy"]


def test_a_failed_to_npy_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.npy"
    path.write_text("old")
    petabytes = mx.nd.zeros((2**25, 2**25), stype="row_sparse")
    with pytest.raises(OSError, match="out.npy.*No space"):
        petabytes.to_npy(path)
    with pytest.raises(mx.MXNetError, match="missing/out.npy.*No such file"):
        mx.nd.ones(3).to_npy(tmp_path / "missing" / "out.npy")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
