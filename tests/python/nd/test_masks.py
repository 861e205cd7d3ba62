"""A bool array that indexes selects or assigns, as in NumPy."""

import pickle

import numpy as np
import pytest

import mxpool as mx
from mxpool import autograd, nd
from support import DTYPES, EMULATED, MiB, array, assert_same, host_only, spare_budget

VALUES = np.float32([[3, -1, 2], [0, 5, 4]])
# Each makes an index that means the same as the NumPy mask that it is given.
MASKS = [
    lambda m: m,
    np.asfortranarray,
    lambda m: m.tolist(),
    nd.array,
    lambda m: nd.array(m.tolist()),
    lambda m: array(np.float32(m)) > 0,
    lambda m: ~(array(np.int64(m)) == 0) & True,
    lambda m: (array(np.float32(m).ravel()) > 0).reshape(m.shape),
    lambda m: (array(np.float32([~m, m])) > 0)[1],
    lambda m: (array(np.float32(m[::-1])) > 0)[::-1],
    lambda m: (array(np.float32(m.T)) > 0).T,
    lambda m: pickle.loads(pickle.dumps(array(np.float32(m)) > 0)),
    lambda m: array(np.float32(m) / 2).astype("bool"),
    lambda m: (array(np.float32(m)) > 0).copy().detach(),
    lambda m: (array(np.float32(m)) > 0).asnumpy(),
]


def random_key(rng, shape):
    """Gives mxpool's key and NumPy's, which has one mask among slices, integers and new axes."""
    first = rng.integers(len(shape)) * rng.integers(2)
    last = rng.integers(first, len(shape)) + 1
    mask = rng.random(shape[first:last]) < rng.choice([0, 0.3, 0.5, 0.7, 1])

    def plain(sizes):
        slices = [slice(None), slice(1, None), slice(None, None, -1), slice(None, None, 2)]
        return [[*slices, int(rng.integers(-n, n))][rng.integers(5)] for n in sizes]

    before, after = plain(shape[:first]), plain(shape[last:])
    form = rng.integers(6)
    if form == 0:
        before = [...]
    elif form == 1:
        (before, after)[rng.integers(2)].append(None)
    elif form < 4:
        after = []
    keys = [(*before, each, *after) for each in (MASKS[rng.integers(len(MASKS))](mask), mask)]
    return [key[0] if len(key) == 1 else key for key in keys]


@pytest.mark.parametrize("seed", range(16 if EMULATED else 96))
def test_random_programs(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    expected = rng.integers(0, 4, (2, *rng.integers(1, 5, rng.integers(1, 5)))).astype(dtype)
    is_lazy = rng.random() < 0.5
    whole = array(expected[::-1].copy()) if is_lazy else array(expected)
    whole = nd.flip(whole, 0) if is_lazy else whole
    views = [lambda x: x, lambda x: x[1], lambda x: x[:1], lambda x: x.reshape((2, -1))]
    for _ in range(12):
        view = views[rng.integers(len(views))]
        a, n = view(whole), view(expected)
        ours, key = random_key(rng, n.shape)
        before = n[key]
        read = a[ours]
        assert_same(read, before)
        shape = [(), before.shape, before.shape[-1:], (1,)][rng.integers(4)]
        value = rng.integers(0, 100, shape).astype(dtype)
        makers = [np.asarray, array, np.ndarray.tolist] if value.size else [np.asarray, array]
        if rng.random() < 0.6:
            a[ours] = makers[rng.integers(len(makers))](value)
            n[key] = value
        assert_same(whole, expected)
        assert_same(read, before)


@pytest.mark.parametrize(
    "code",
    [
        "a[a < 0] = 0",
        "a[a > 2] += 1",
        "a[a > 2] *= a[a > 2]",
        "a[a > 9] -= 1",
        "a[a != 0] = a[a != 0][::-1]",
        "a[a[:, 0] > 0] = a[1]",
        "a[:, a[0] > 0] = a[:, :2]",
        "a[a[:, 0] >= 0, a[0] > 0] = 9",
        "a[[0, 1], a[0] > 0] = [7, 8]",
        "a[a.max(axis=1) > 4] = np.nan",
        "m = a < 0; a[:] = -1; a[m] = 8",
        "m = a < 0; m[1] = True; a[m] = 8",
        "m = a < 0; b = a[m]; m[:] = True; a[0, :1] = b + 8",
        "m = a > 2; m[m] = [True, False, True]; a[m] = 8",
        "b = a[a[:, 0] > 0]; b[:] = 8",
        "b = a + 0; a[a > 2] = 1; a += b",
        "a[0] = a[1][(a[0] < 0).astype('int64')]",
    ],
)
def test_what_users_write(code):
    a, expected = array(VALUES), VALUES.copy()
    for each in (a, expected):
        exec(code, {"np": np, "a": each})
    assert_same(a, expected)


def test_numbers_of_zero_and_one_are_ids():
    a = array(VALUES)
    assert_same(a[nd.array([1, 0])], VALUES[[1, 0]])
    assert_same(a[nd.array([True, False], dtype="int64")], VALUES[[1, 0]])
    assert_same(a[(a < 0).sum(axis=1)], VALUES[[1, 0]])
    assert_same(a[(a > 2).argmax(axis=1)], VALUES[[0, 1]])


@pytest.mark.parametrize("make", [np.asarray, array, np.ndarray.tolist])
def test_rows_of_sparse_arrays(make):
    table, mask = array(VALUES).tostype("row_sparse"), make(np.array([False, True]))
    with pytest.raises(IndexError, match="slice of rows"):
        array(VALUES).tostype("csr")[mask]
    assert_same(table[mask], VALUES[1:])
    table[mask] = 7
    assert_same(table, np.float32([VALUES[0], [7, 7, 7]]))


@pytest.mark.parametrize("seed", range(12))
def test_gradients(seed):
    rng = np.random.default_rng(seed)
    values = np.float32(rng.integers(-5, 5, (3, 4, 2)))
    ours, key = random_key(rng, values.shape)
    weights = np.float32(rng.integers(1, 9, values[key].shape))
    a = array(values)
    a.attach_grad()
    with autograd.record():
        loss = (a[ours] * weights).sum() + (a[a > 0] ** 2).sum()
    loss.backward()
    expected = 2 * np.maximum(values, 0)
    expected[key] += weights
    assert_same(a.grad, expected)


@pytest.mark.parametrize("make", [np.asarray, array, np.ndarray.tolist])
@pytest.mark.parametrize("shape", [(3,), (1,), (6,), (2, 1), (1, 3), (3, 2), (2, 3, 1)])
def test_a_mask_of_the_wrong_shape_raises(shape, make):
    a, mask = array(VALUES), make(np.ones(shape, bool))
    for key in (mask, (mask, ...), (0, 0, mask)):
        with pytest.raises(IndexError):
            a[key]
        for value in (0, [0]):
            with pytest.raises(IndexError):
                a[key] = value
    assert_same(a, VALUES)


@pytest.mark.parametrize("shape", [(2,), (4,), (2, 3)])
def test_values_that_do_not_fit_the_selection_raise(shape):
    a = array(VALUES)
    with pytest.raises(ValueError, match="shape"):
        a[a > 2] = nd.ones(shape)
    assert_same(a, VALUES)


@host_only
def test_a_wide_mask_is_never_stored():
    scores = nd.arange(2000).reshape(-1, 1) + nd.arange(8000).reshape(1, -1)
    with spare_budget(8 * MiB):
        assert_same(scores[scores > 9996], np.float32([9997, 9997, 9998]))


@pytest.mark.parametrize("combine", [np.multiply, np.minimum, np.maximum])
def test_masks_that_are_combined_by_arithmetic_stay_masks(combine):
    expected = np.float32([[3, -1, 2], [0, 5, -7]])
    a = array(expected)
    a[combine(a < 0, a > -5)] = 9
    expected[combine(expected < 0, expected > -5)] = 9
    assert_same(a, expected)


def test_any_all_and_the_mask_of_the_best():
    values = np.float32([[3, -1, 2], [1, 5, 4]])
    a = array(values)
    assert_same((a > 0).all(axis=1), (values > 0).all(axis=1))
    assert (a > 4).any()
    assert not (a > 5).any()
    assert_same(a[a.topk(ret_typ="mask")], values.max(axis=1))


def test_a_mask_serves_as_labels_and_as_a_graphs_input(ctx):
    values = np.float32([[3, -1], [1, 5]])
    a = array(values)
    mask = a[:, 0] > 2
    assert_same(a.pick(mask), np.float32([-1, 1]))
    doubled = mx.sym.var("x") * 2
    assert_same(doubled.eval(x=mask)[0], np.float32([2, 0]))
    bound = (doubled * mx.sym.var("y")).bind(ctx, {"x": mask, "y": a[0]})
    assert_same(bound.forward()[0], np.float32([6, -0.0]))
    assert_same(mx.sym.var("x", dtype="bool").eval(x=mask)[0], values[:, 0] > 2)
