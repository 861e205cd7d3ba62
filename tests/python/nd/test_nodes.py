"""The bare expressions under PyTorch's wide tensors, against NumPy and on every back end."""

import contextlib
import itertools

import numpy as np
import pytest

import mxpool as mx
from mxpool import _core, nd
from support import (
    CONTEXT,
    DTYPES,
    ON_GPU,
    MiB,
    array,
    assert_same,
    assert_same_bits,
    gpu_only,
    normal,
    spare_budget,
)

nodes = _core.nodes
CODES = {name: code for code, name, *_ in _core.dtypes}
NAMES = {code: name for name, code in CODES.items()}
MAX = 1  # as Reduction numbers it


def leaf(values):
    stored = array(values)._handle
    place = nodes.placeholder(stored.shape, stored.dtype, stored.context)
    return nodes.bound(place, [place], [stored])


def tight_budget(spare):
    """A GPU's budget goes by large pages, so there it is less tight."""
    return spare_budget(max(spare, 4 * MiB) if ON_GPU else spare)


def read(node, spare=None):
    out = nd.empty(node.shape, dtype=NAMES[node.dtype])
    with tight_budget(spare) if spare else contextlib.nullcontext():
        nodes.write(node, out._handle)
    return out.asnumpy()


def part(node, key):
    """`key` has a slice or a list for each axis."""
    spans = [
        range(length)[each if isinstance(each, slice) else slice(None)]
        for each, length in zip(key, node.shape, strict=True)
    ]
    node = nodes.slice(node, [(max(each.start, 0), each.step, len(each)) for each in spans])
    for axis, each in enumerate(key):
        if not isinstance(each, slice):
            node = nodes.take(node, axis, leaf(np.int64(each)))
    return node


def numpy_part(values, key):
    for axis, each in enumerate(key):
        values = values[(slice(None),) * axis + (each,)]
    return values


def assert_parts(node, expected, count=25):
    """All of it, and then random regions."""
    assert_same(read(node), expected)
    rng = np.random.default_rng(0)

    def choice(length):
        low, high = sorted(rng.integers(length, size=2).tolist())
        step = int(rng.integers(1, 4))
        return [
            slice(None),
            slice(low, high + 1),
            slice(low, high + 1, step),
            slice(high, low - 1 if low else None, -step),
            rng.integers(length, size=rng.integers(1, 9)).tolist(),
        ][rng.integers(5)]

    for _ in range(count):
        key = [choice(length) for length in node.shape]
        np.testing.assert_array_equal(read(part(node, key)), numpy_part(expected, key), str(key))


def tied(seed, shape, dtype):
    """Few distinct values, among them the dtype's extremes."""
    choices = np.arange(6).astype(dtype)
    if choices.dtype.kind == "f":
        extremes = [np.nan, -np.nan, np.inf, -np.inf, np.finfo(dtype).min, -0.0, -1.5]
    elif choices.dtype.kind in "iu":
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1]
    else:
        extremes = [False] * 4
    return np.random.default_rng(seed).choice(np.append(choices, np.array(extremes, dtype)), shape)


def whole_product(rows, columns, depth=4):
    """A lazy product whose sums are exact, and its values."""
    a, b = np.round(3 * normal(0, rows, depth)), np.round(3 * normal(1, depth, columns))
    return nodes.product(leaf(a), leaf(b), []), a @ b


@contextlib.contextmanager
def counting_arithmetic():
    done, before = [], _core.arithmetic_done()
    yield done
    done.append(_core.arithmetic_done() - before)


# Patches


def patched(node, values, places, new):
    expected = values.copy()
    expected.flat[places] = new
    return nodes.patch(node, leaf(np.int64(places)), leaf(new)), expected


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_patch_shows_in_every_region(dtype):
    values = tied(0, (9, 37), dtype)
    places = np.flatnonzero(np.random.default_rng(1).random(values.shape) < 0.3)
    assert_parts(*patched(leaf(values), values, places, tied(2, len(places), dtype)))


@pytest.mark.parametrize("places", [[], [0], [34], [6, 7], range(14, 21), range(35)], ids=str)
def test_a_patch_at_the_edges_of_rows(places):
    values = normal(0, 5, 7)
    assert_parts(*patched(leaf(values), values, list(places), normal(1, len(places))))


def test_the_later_patch_wins_in_a_tiny_budget():
    node, values = whole_product(40, 3001)
    for step in (101, 303):
        places = np.arange(0, values.size, step)
        node, values = patched(node, values, places, normal(step, len(places)))
    assert_same(read(node, 64 << 10), values)
    assert_same(read(nodes.transpose(node, (1, 0)), 64 << 10), values.T)


def test_a_patch_has_places_beyond_32_bits():
    length = 3_000_000
    zeros = nodes.constant((length, length), CODES["float32"], CONTEXT._key, 0)
    node = nodes.patch(zeros, leaf(np.int64([5, length**2 - 2])), leaf(np.float32([1, 2])))
    assert_same(read(part(node, np.s_[-2:, -3:])), np.float32([[0, 0, 0], [0, 2, 0]]))
    assert_same(read(part(node, [[length - 1, 0], [5, length - 2]])), np.float32([[0, 2], [1, 0]]))


def test_a_search_sees_a_patch():
    node, values = whole_product(20, 2000)
    best = values.argmax(1) + 2000 * np.arange(20)
    node, values = patched(node, values, best, np.full(20, -np.inf, np.float32))
    assert_same(read(nodes.first_sorted(node, 5, True)[1]), stable_order(values, True)[:, :5])


# Foreign kernels

KERNELS = []


def run_kernel(number, capsules):
    *tiles, out = map(nd.from_dlpack, capsules)
    result = KERNELS[number](*[each.asnumpy() for each in tiles])
    assert result.shape == out.shape
    nodes.write(leaf(result), out._handle)


def foreign(kernel, inputs, shape, dtype="float32", whole_axes=()):
    nodes.set_foreign_runner(run_kernel)
    KERNELS.append(kernel)
    mask = sum(1 << axis for axis in whole_axes)
    return nodes.foreign(len(KERNELS) - 1, inputs, shape, CODES[dtype], mask)


def running_sums(node, axis, sizes):
    """`sizes` gets that of each tile. The read fails as soon as lines are often repeated."""
    most = 1.25 * np.prod(node.shape)

    def kernel(tile):
        sizes.append(tile.size)
        assert sum(sizes) <= most, "lines are computed again and again"
        return tile.cumsum(axis)

    return foreign(kernel, [node], node.shape, whole_axes=[axis])


def tiles_of(node):
    """The values that visit_tiles gives, how often it gives each, and the number of tiles."""
    values, visits = np.zeros(node.shape, NAMES[node.dtype]), np.zeros(node.shape, int)
    firsts = []

    def visit(starts, capsule):
        tile = nd.from_dlpack(capsule).asnumpy()
        key = tuple(slice(at, at + count) for at, count in zip(starts, tile.shape, strict=True))
        values[key] = tile
        visits[key] += 1
        firsts.append(starts)

    nodes.visit_tiles(node, visit)
    return values, visits, len(firsts)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_foreign_kernel_gets_operands_that_broadcast(dtype):
    chosen, a, b = (
        tied(0, (4, 1, 11), "bool"),
        tied(1, (4, 5, 11), dtype),
        tied(2, (1, 5, 1), dtype),
    )
    node = foreign(np.where, [leaf(chosen), leaf(a), leaf(b)], a.shape, dtype)
    assert_parts(node, np.where(chosen, a, b), 10)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)], ids=str)
def test_a_foreign_kernel_gets_whole_lines(axes):
    values = normal(0, 5, 6, 7)
    kernel = lambda tile: np.flip(tile, axes) - tile.max(axes, keepdims=True)  # noqa: E731
    assert_parts(foreign(kernel, [leaf(values)], values.shape, whole_axes=axes), kernel(values))


@pytest.mark.parametrize("length", [1, 4, 30])
def test_a_foreign_kernel_may_change_the_dtype_and_the_length_of_lines(length):
    values = normal(0, 6, 15)
    kernel = lambda tile: np.tile(tile.argsort(1), 2)[:, :length]  # noqa: E731
    assert_parts(foreign(kernel, [leaf(values)], (6, length), "int64", [1]), kernel(values))


def test_a_foreign_kernel_gets_small_tiles_in_a_tiny_budget():
    (product, values), sizes = whole_product(300, 1000), []
    assert_same(read(running_sums(product, 1, sizes), 256 << 10), values.cumsum(1))
    assert sum(sizes) == values.size
    assert ON_GPU or max(sizes) < values.size / 10


def test_a_line_beyond_the_budget_is_refused():
    line = nodes.constant((1, 4 * MiB), CODES["float32"], CONTEXT._key, 1)
    with pytest.raises(MemoryError, match="budget"):
        read(part(running_sums(line, 1, []), np.s_[:, :3]), MiB)


def last_two(length):
    """A product with this picks them."""
    return np.eye(length, 2, 2 - length, np.float32)


@pytest.mark.parametrize(
    ("sweep", "axis"),
    [
        *((sweep, 1) for sweep in ("write", "tiles", "top-k", "row maxima", "a @ b")),
        *((sweep, 0) for sweep in ("column maxima", "b @ a")),
    ],
)
def test_a_sweep_along_the_lines_computes_each_about_once(sweep, axis):
    (product, values), sizes = whole_product(20, 16_000), []
    node, expected = running_sums(product, axis, sizes), values.cumsum(axis)
    if sweep == "a @ b":
        node, expected = nodes.product(node, leaf(last_two(16_000)), []), expected[:, -2:]
    elif sweep == "b @ a":
        node, expected = nodes.product(leaf(last_two(20).T), node, []), expected[-2:]
    elif sweep.endswith("maxima"):
        along = int(sweep == "row maxima")
        node, expected = nodes.reduce(MAX, node, [along]), expected.max(along, keepdims=True)
    # Outside the budget, which is then too small to keep all the lines.
    out = np.empty_like(expected)
    with tight_budget(2 * MiB):
        if sweep == "tiles":
            out = tiles_of(node)[0]
        elif sweep == "top-k":
            out, expected = read(nodes.first_sorted(node, 3, False)[0]), np.sort(expected)[:, :3]
        elif ON_GPU:
            out = read(node)
        else:
            nodes.write(node, _core.borrow(out))
    assert_same(out, expected)
    assert sum(sizes) >= values.size
    assert ON_GPU or len(sizes) > 1


def test_an_error_of_a_kernel_or_a_visitor_reaches_the_reader(ctx):
    def fail(*_):
        raise ZeroDivisionError

    product, _ = whole_product(3, 5)
    before = mx.storage.stats(ctx).in_use
    with pytest.raises(ZeroDivisionError):
        read(foreign(fail, [product], product.shape))
    with pytest.raises(ZeroDivisionError):
        nodes.visit_tiles(product, fail)
    assert mx.storage.stats(ctx).in_use == before


@pytest.mark.parametrize("shape", [(1,), (2500,), (3, 1025), (2, 3, 7), (0, 4), (4, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "int64", "bool"])
def test_tiles_hold_every_value_once(shape, dtype):
    values = tied(0, shape, dtype)
    key = [slice(None, None, -1)] * len(shape)
    for node, expected in (leaf(values), values), (part(leaf(values), key), np.flip(values)):
        found, visits, _ = tiles_of(node)
        assert_same(found, expected)
        assert np.all(visits == 1)


def test_tiles_fit_in_a_tiny_budget():
    product, values = whole_product(70, 5001)
    with tight_budget(128 << 10):
        found, visits, count = tiles_of(product)
    assert_same(found, values)
    assert np.all(visits == 1)
    assert ON_GPU or count > 10


# Sorts


def stable_order(values, descending):
    """NaN is the largest value, and equal values stay as they came, in either direction."""
    ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
    return np.argsort(-ranks if descending else ranks, kind="stable")


def sorts(values, descending, node=None):
    """The indices and the values, each as a node and as NumPy has them."""
    node, order = node or leaf(values), stable_order(values, descending)
    yield nodes.sort(node, descending, True), order
    yield nodes.sort(node, descending, False), np.take_along_axis(values, order, -1)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_sort_is_stable_with_nan_as_the_largest(dtype, descending):
    for node, expected in sorts(tied(0, (2, 3, 41), dtype), descending):
        assert_parts(node, expected, 5)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_ends_of_a_sort_are_those_of_the_whole(dtype, descending):
    ends = np.s_[:20, -20:, 1:18:5, 19:2:-3, :-20:-2, -9:-2:3, 0:1, -1:]
    for node, expected in sorts(tied(0, (5, 80), dtype), descending):
        for places in ends:
            found = part(node, (slice(None, None, -2), places))
            assert "sort(" not in nodes.explain(found, 1)
            assert_same(read(found), expected[::-2, places])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("shape", [(1,), (9,), (4, 1), (0, 3), (3, 0), (2, 2500)], ids=str)
def test_a_sort_of_any_shape(shape, descending):
    for node, expected in sorts(tied(0, shape, "float32"), descending):
        assert_same(read(node), expected)


@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_in_a_tiny_budget(descending):
    product, values = whole_product(100, 700)
    for node, expected in sorts(values, descending, product):
        assert_same(read(node, 128 << 10), expected)


def test_a_sweep_sorts_each_row_about_once():
    product, values = whole_product(24, 9000, depth=16)
    with counting_arithmetic() as done, tight_budget(2 * MiB):
        found, _, count = tiles_of(nodes.sort(product, True, False))
    assert_same(found, -np.sort(-values))
    assert 16 * values.size <= done[0] < 1.5 * 16 * values.size
    assert ON_GPU or count > 1


@pytest.mark.parametrize("descending", [False, True])
def test_a_slice_of_a_sort_becomes_a_search_once_it_has_values(descending):
    a, b = np.round(3 * normal(0, 20, 16)), np.round(3 * normal(1, 3000, 16))
    places = [nodes.placeholder(each.shape, CODES["float32"], CONTEXT._key) for each in (a, b)]
    product = nodes.product(places[0], nodes.transpose(places[1], (1, 0)), [])
    for key in np.s_[:, :7], np.s_[:, -7:]:
        node = part(nodes.sort(product, descending, True), key)
        with counting_arithmetic() as done:
            found = read(nodes.bound(node, places, [array(a)._handle, array(b)._handle]))
        assert_same(found, stable_order(a @ b.T, descending)[key])
        # A plain product has 16 steps for a score, and a GPU does not fuse rows this short.
        assert done[0] < (17 if ON_GPU else 2) * 20 * 3000


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("odd", [None, np.nan, np.inf, -np.inf])
def test_a_search_of_a_product_finds_a_late_nan(odd, dtype, descending):
    a, b = (np.round(normal(rows, rows, 4)).astype(dtype) for rows in (20, 3000))
    if odd is not None:
        b[2990, 1] = odd  # an infinity makes NaN in the rows that multiply it by zero
    with np.errstate(invalid="ignore"):
        values = (a[:, None] * b).sum(-1)
    product = nodes.product(leaf(a), nodes.transpose(leaf(b), (1, 0)), [])
    best, indices = nodes.first_sorted(product, 6, descending)
    order = stable_order(values, descending)[:, :6]
    assert_same(read(indices), order)
    assert_same(read(best), np.take_along_axis(values, order, 1))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_infinity_lies_between_nan_and_the_largest_number(dtype):
    values = leaf(np.array([[np.finfo(dtype).max, np.inf, np.nan, 0]], dtype))
    assert_same(read(nodes.first_sorted(values, 3, True)[1]), np.int64([[2, 1, 0]]))


def test_a_search_finds_a_nan_that_a_later_step_makes():
    product, values = whole_product(20, 3000)
    roots = nodes.map(_core.functions["sqrt"], product, 0)
    with np.errstate(invalid="ignore"):
        expected = stable_order(np.sqrt(values), True)[:, :4]
    assert_same(read(nodes.first_sorted(roots, 4, True)[1]), expected)


# Products from both sides


def both_ways(matrix, right, factors, spare):
    """`factors` has each with the dtype of its product and whether that is to be transposed."""
    height, width = matrix.shape
    out = nd.full((height, right.shape[1]), np.nan, dtype=right.dtype)
    right, from_left, products = leaf(right), [], []
    for factor, dtype, is_transposed in factors:
        shape = (len(factor), width)[:: -1 if is_transposed else 1]
        products.append(nd.full(shape, np.nan, dtype=dtype))
        from_left.append((array(factor)._handle, products[-1]._handle, is_transposed))
    with tight_budget(spare):
        nodes.multiply_both_ways(matrix, right, out._handle, from_left)
    return out, products


@pytest.mark.parametrize("spare", [640 << 10, 32 * MiB])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 1100), (600, 5), (257, 515)], ids=str)
def test_both_ways_has_the_bits_of_plain_products(shape, dtype, spare):
    values, right = normal(0, *shape).astype(dtype), normal(1, shape[1], 7).astype(dtype)
    matrix = nodes.map(_core.functions["divide"], leaf(values), 3)
    kinds = itertools.product([dtype, "float16"], [False, True])
    factors = [
        (normal(depth, depth, shape[0]).astype(dtype), *kind)
        for depth, kind in zip((1, 5, 2, 9), kinds, strict=True)
    ]
    out, products = both_ways(matrix, right, factors, spare)
    assert_same_bits(out, read(nodes.product(matrix, leaf(right), [])))
    np.testing.assert_allclose(out.asnumpy(), values / 3 @ right, atol=1e-4)
    for (factor, own_dtype, is_transposed), product in zip(factors, products, strict=True):
        plain = read(nodes.product(leaf(factor), matrix, []))
        np.testing.assert_allclose(plain, factor @ values / 3, atol=1e-4)
        assert_same_bits(product, (plain.T if is_transposed else plain).astype(own_dtype))


@pytest.mark.parametrize("spare", [320 << 10, 32 * MiB])
def test_both_ways_computes_the_matrix_once(spare):
    matrix, values = whole_product(300, 700, depth=8)
    right, left = np.sign(normal(2, 700, 3)), np.sign(normal(3, 2, 300))
    with counting_arithmetic() as done:
        out, (product,) = both_ways(matrix, right, [(left, "float32", False)], spare)
    assert_same(out, values @ right)
    assert_same(product, left @ values)
    assert 8 * values.size <= done[0] < 9 * values.size


# Fingerprints and spare copies


def fingerprint(values):
    return nodes.fingerprint(array(values)._handle)


def random_bytes(count):
    return np.random.default_rng(count).integers(256, size=count, dtype=np.uint8)


@pytest.mark.parametrize("size", [1, 7, 8, 9, 63, 2047, 2048, 2057, MiB + 13])
def test_a_fingerprint_notices_a_bit_anywhere(size):
    values = random_bytes(size)
    seen = [fingerprint(values)]
    assert fingerprint(values.copy()) == seen[0]
    for place in {*range(size)[:2], size // 2, *range(size)[-6:], *range(size)[-16:-7:8]}:
        changed = values.copy()
        changed[place] ^= 1 << place % 8
        seen.append(fingerprint(changed))
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("size", [0, 5, 64, 3003])
def test_a_fingerprint_is_of_the_bytes_wherever_they_lie(size):
    values = random_bytes(size)
    for offset in (1, 3, 4, 8):
        around = array(np.concatenate([random_bytes(offset), values, random_bytes(9)]))
        inside = nd.from_dlpack(around[offset : offset + size])
        assert nodes.fingerprint(inside._handle) == fingerprint(values)


def test_a_fingerprint_covers_all_bytes_of_any_dtype():
    values = random_bytes(80) % 2
    assert len({fingerprint(values.view(dtype).reshape(2, -1)) for dtype in DTYPES}) == 1


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_fingerprint_notices_common_updates(dtype):
    values = normal(0, 64, 64).astype(dtype)
    swapped = values.copy()
    swapped[[3, 40]] = values[[40, 3]]
    versions = [values, swapped, -values, 2 * values, values.T, np.roll(values, 4), 0 * values]
    versions += [np.zeros_like(values), np.ones_like(values), -np.ones_like(values)]
    assert len(set(map(fingerprint, versions))) == len(versions)


@pytest.mark.parametrize("dtype", ["bool", "int64", "float32", "float64"])
def test_a_fingerprint_notices_that_a_single_one_has_moved(dtype):
    rows = np.eye(256, dtype=dtype)
    assert len(set(map(fingerprint, rows))) == len(rows)


BLOCK = 4 * MiB


def spares(count):
    source = nd.empty(BLOCK, dtype="uint8")
    made = []
    for number in range(count):
        source[:] = number
        made.append(nodes.spare_copy(nodes.of_array(source._handle)))
    return made


def held_by(spares):
    return [None if each.get() is None else int(nd.NDArray(each.get())[-1]) for each in spares]


@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_keep_the_values_from_before_a_write(dtype):
    values = tied(0, (3, 5), dtype)
    source = array(values)
    copy, spare = nodes.copy(source._handle), nodes.spare_copy(nodes.of_array(source._handle))
    source[:] = 1
    assert_same(nd.NDArray(copy), values)
    assert_same(nd.NDArray(spare.get()), values)


def test_spares_are_dropped_before_a_refusal_oldest_first_and_no_more_than_needed(ctx):
    made, refusals = spares(3), mx.storage.stats(ctx).num_refusals
    with spare_budget(0):
        arrays = [nd.empty(BLOCK, dtype="uint8")]
        assert held_by(made) == [None, 1, 2]
        arrays.append(nd.empty(2 * BLOCK, dtype="uint8"))
        assert held_by(made) == [None] * 3
        assert mx.storage.stats(ctx).num_refusals == refusals
        with pytest.raises(MemoryError):
            nd.empty(BLOCK, dtype="uint8")


def test_a_request_beyond_the_whole_budget_drops_no_spare(ctx):
    made = spares(1)
    with spare_budget(0), pytest.raises(MemoryError):
        nd.empty(nodes.budget(ctx._key) + 1, dtype="uint8")
    assert held_by(made) == [0]


def test_a_spare_that_is_being_read_stays_valid():
    made = spares(2)
    values = nd.NDArray(made[0].get())
    with spare_budget(0):
        other = nd.empty(BLOCK, dtype="uint8")
    other[:] = 9
    assert (values.asnumpy().max(), other.asnumpy().min()) == (0, 9)
    assert held_by(made)[1] is None


def test_there_is_no_spare_without_room():
    source = nd.empty(BLOCK, dtype="uint8")
    with spare_budget(0):
        assert nodes.spare_copy(nodes.of_array(source._handle)) is None


def test_a_spare_is_freed_with_its_owner(ctx):
    made = spares(3)
    before = mx.storage.stats(ctx).in_use
    del made[1]
    assert mx.storage.stats(ctx).in_use == before - BLOCK
    assert held_by(made) == [0, 2]


@gpu_only
def test_a_pool_drops_only_its_own_spares():
    made = spares(1)
    with mx.cpu():
        made += spares(1)
        with spare_budget(0, mx.cpu()):
            nd.empty(BLOCK, dtype="uint8")
    assert held_by(made) == [0, None]
