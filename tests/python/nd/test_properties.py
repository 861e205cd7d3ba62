"""Random shapes, indices and budgets, against NumPy."""

import numpy as np

import mxpool as mx
from support import DTYPES, EMULATED, PAGE, array, assert_same, from_chunks, spare_budget


def seeded(check):
    """Runs `check` with each of a fixed run of generators, and names the seed that fails."""

    def test():
        for seed in range(300 if EMULATED else 1000):
            try:
                check(np.random.default_rng(seed))
            except Exception as error:
                raise AssertionError(f"seed {seed}") from error

    return test


def random_shape(rng, most_axes, longest):
    return tuple(rng.integers(1, longest + 1, rng.integers(1, most_axes + 1)).tolist())


def random_values(rng, shape, dtype):
    return (rng.integers(0, 100, shape) * rng.integers(0, 2, shape)).astype(dtype)


def random_index(rng, shape):
    """Any mixture that NumPy and MXNet both take."""
    key = []
    lists = tuple(rng.integers(1, 4, rng.integers(1, 3)))
    for size in shape:
        kind = rng.integers(8) if size else 0
        if kind < 2:
            key.append(slice(None))
        elif kind < 5:
            low, high = sorted(rng.integers(-1, size + 2, 2).clip(0).tolist())
            step = int(rng.choice([1, 1, 2, 7, -1, -3]))
            key.append(slice(low, high, step) if step > 0 else slice(high, low, step))
        elif kind < 6:
            key.append(int(rng.integers(-size, size)))
        else:
            indices = rng.integers(-size, size, lists[rng.integers(len(lists)) :])
            key.append(indices.tolist() if kind == 6 else indices)
    if rng.integers(3) == 0:
        start = rng.integers(len(key) + 1)
        key[start : start + rng.integers(3)] = [...]
    if rng.integers(4) == 0:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


@seeded
def test_lookups_under_any_slice_and_budget(rng):
    dtype, id_dtype = rng.choice(DTYPES), rng.choice(DTYPES[:-1])
    sparse, on_host = rng.integers(2, size=2)
    rows, width = int(rng.integers(1, 100)), int(rng.choice([1, 3, 16, 257, 4099]))
    table = random_values(rng, (rows, width), dtype)
    table[rng.random(rows) < 0.4] = 0
    ids = rng.integers(0, rows, rng.integers(1, 6, rng.integers(1, 4)))
    weight = array(table, mx.cpu() if on_host else None)
    weight = weight.tostype("row_sparse") if sparse else weight
    actual, expected = mx.nd.Embedding(array(ids.astype(id_dtype)), weight, rows, width), table[ids]

    for _ in range(rng.integers(4)):
        step = rng.integers(4)
        if step == 0 and expected.size:
            shape = (int(np.gcd(expected.size, rng.integers(1, 30))), -1)
            actual, expected = actual.reshape(shape), expected.reshape(shape)
        elif step == 1:
            other = rng.choice(DTYPES)
            actual, expected = actual.astype(other), expected.astype(other)
        else:
            key = random_index(rng, expected.shape)
            actual, expected = actual[key], np.atleast_1d(expected[key])

    with spare_budget(int(rng.choice([1, 2, 16])) * max(PAGE, 65536)):
        assert_same(actual, expected)
        assert_same(from_chunks(actual), expected)
    assert_same(actual.materialize(), expected)


@seeded
def test_indexing_and_assignment(rng):
    shape, dtype = random_shape(rng, 4, 7), rng.choice(DTYPES)
    expected = random_values(rng, shape, dtype)
    actual = array(expected)
    key = random_index(rng, shape)
    assert_same(actual[key], np.atleast_1d(expected[key]))

    selected = expected[key].shape
    value_shape = [dim if rng.integers(3) else 1 for dim in selected[rng.integers(3) :]]
    value = np.asarray(random_values(rng, value_shape, rng.choice(DTYPES)))
    expected[key] = value
    actual[key] = [value, array(value), array(value, mx.cpu())][rng.integers(3)]
    assert_same(actual, expected)


@seeded
def test_take_on_any_axis(rng):
    shape, mode = random_shape(rng, 3, 9), rng.choice(["clip", "wrap"])
    table = random_values(rng, shape, "float32")
    axis = int(rng.integers(-len(shape), len(shape)))
    ids = rng.uniform(-20, 20, rng.integers(0, 4, rng.integers(1, 4))).astype("float32")
    source = array(table).tostype(rng.choice(["default", "row_sparse"]))
    actual = mx.nd.take(source, array(ids), axis=axis, mode=mode)
    assert_same(actual, np.take(table, ids.astype(int), axis, mode=mode))
