"""An update of some rows costs those rows, and never changes a result that was made before it."""

import numpy as np
import pytest

import mxpool as mx
from support import PAGE, MiB, assert_same, host_only, normal, run_python, spare_budget

nd = mx.nd
IDS = np.arange(0, 4000, 20)


def copied():
    return mx.storage.stats().bytes_copied_on_write


def add_to_rows(x, xp):
    x[100:300] += 1


def add_to_listed_rows(x, xp):
    x[IDS] -= 2


def scale_strided_rows(x, xp):
    x[::16] *= 3


def assign_from_own_rows(x, xp):
    x[100:300] = x[100:300] * 2 + 1


def assign_from_shifted_rows(x, xp):
    x[100:300] = x[99:299] * 2


def assign_to_listed_rows(x, xp):
    x[IDS] = x[:200] + 1


def add_other_rows(x, xp):
    x[100:300] += 0.5 * x[200:400]


def add_with_out(x, xp):
    (nd.broadcast_add if xp is nd else np.add)(x[100:300], x[:1], out=x[100:300])


def add_to_most_rows(x, xp):
    x[5:] += 1


def subtract_a_row(x, xp):
    x -= x[7:8]


def subtract_the_maximum(x, xp):
    x -= x.max(axis=1, keepdims=True)


def assign_to_everything(x, xp):
    x[:] = x - 0.25 * (x + x * x)


@pytest.mark.parametrize(
    "update",
    [
        add_to_rows,
        add_to_listed_rows,
        scale_strided_rows,
        assign_from_own_rows,
        assign_from_shifted_rows,
        assign_to_listed_rows,
        add_other_rows,
        add_with_out,
        add_to_most_rows,
        subtract_a_row,
        subtract_the_maximum,
        assign_to_everything,
    ],
)
def test_an_update_needs_no_second_table(update):
    expected = normal(0, 12_000, 256)  # 12 MiB
    table, before = nd.array(expected), copied()
    with spare_budget(MiB + 3 * PAGE):
        for _ in range(2):
            update(table, nd)
            update(expected, np)
    assert copied() == before
    assert_same(table, expected)


def test_an_update_that_reads_other_elements_sees_the_old_ones():
    expected = normal(0, 1200, 1200)
    table = nd.array(expected)
    table[:] = table + table.T - table[::-1]
    assert_same(table, expected + expected.T - expected[::-1])


def test_an_update_in_place_has_the_bits_of_a_new_array():
    for function in (lambda x: x**2, lambda x: x / x.exp(), nd.tanh):
        table = nd.array(normal(0, 1000, 301))
        expected = function(table).asnumpy()
        table[:] = function(table)
        assert_same(table, expected)


def test_a_held_result_keeps_its_values_and_the_copy_is_counted():
    values = normal(0, 2000, 64)
    table = nd.array(values)
    held, before = table * 2, copied()
    table[:100] += 1
    assert copied() - before == values.nbytes
    table[:100] += 1
    assert copied() - before == values.nbytes
    assert_same(held, values * 2)


def test_a_small_held_result_is_stored_in_place_of_a_copy():
    values = normal(0, 2000, 64)
    table = nd.array(values)
    held, before = table[:200] * 2, copied()
    view = held[3]
    table[:100] = 0
    assert copied() - before == values[:200].nbytes
    assert_same(held, values[:200] * 2)
    assert_same(view, values[3] * 2)


def test_an_assigned_value_and_its_steps_keep_their_values():
    values = normal(0, 2000, 64)
    for holds_step in (False, True):
        table = nd.array(values)
        step = table + 1
        value = step * 2
        if not holds_step:
            del step
        table[:] = value
        table += 1
        assert_same(value, (values + 1) * 2)
        assert_same(table, (values + 1) * 2 + 1)
        if holds_step:
            assert_same(step, values + 1)


def test_a_dear_holder_is_stored_where_no_copy_fits():
    table = nd.ones((100_000, 64))
    held, before = nd.dot(table[:3], table.T).max(1), copied()
    with spare_budget(8 * MiB):
        table[5] += 1
    assert copied() - before <= 12
    assert_same(held, np.float32([64, 64, 64]))


@pytest.mark.parametrize("holds_rows", [False, True])
def test_an_update_of_most_listed_rows_copies_no_table(holds_rows):
    expected = normal(0, 4000, 64)
    table, ids, before = nd.array(expected), np.arange(2200), copied()
    held = table[:100] * 2 if holds_rows else table[:0].copy()
    table[ids] = table[ids] + 1
    expected[ids] += 1
    assert copied() - before == held.size * 4
    assert_same(table, expected)


@pytest.mark.parametrize("update", ["t[:, :128] += 1", "t[::2] += 1", "t[::2] = t[::2] + 1"])
def test_a_strided_update_needs_room_for_its_part_and_says_so(update):
    table = nd.ones((16_000, 256))
    with spare_budget(2 * MiB), pytest.raises(mx.OutOfMemoryError, match="fewer rows at a time"):
        exec(update, {"t": table})
    with spare_budget(12 * MiB):
        exec(update, {"t": table})
    assert table.sum().asscalar() == 1.5 * table.size


def test_a_refusal_names_the_holder_and_changes_nothing():
    table = nd.ones((8000, 256))
    held = nd.softmax(table)
    message = r"held by the lazy \(8000, 256\) float32 result of softmax"
    with spare_budget(MiB + PAGE):
        with pytest.raises(mx.OutOfMemoryError, match=message):
            table[:100] += 1
        del held
        table[:100] += 1
    assert table.sum().asscalar() == 8100 * 256


@pytest.mark.parametrize("seed", range(20))
def test_random_updates_beside_held_results(seed):
    rng = np.random.default_rng(seed)
    expected = rng.integers(0, 9, (600, 64)).astype("f4")
    table, held = nd.array(expected), []
    for _ in range(12):
        count = int(rng.choice([70, 280, 500, 600]))
        source, target = (slice(i, i + count) for i in rng.integers(0, 601 - count, 2))
        value, wanted = table[source] + 1, expected[source] + 1
        if rng.random() < 0.4:
            held.append((value, wanted) if rng.random() < 0.5 else (value[1:], wanted[1:]))
        if rng.random() < 0.3:
            target = rng.permutation(600)[:count]
        if rng.random() < 0.5:
            table[target], expected[target] = value, wanted
        else:
            table[target] -= value
            expected[target] -= wanted
    for actual, wanted in [*held, (table, expected)]:
        assert_same(actual, wanted)


def test_long_index_lists():
    values, rng = normal(0, 400, 300), np.random.default_rng(0)
    rows, columns = rng.integers(-400, 400, (500, 1)), rng.integers(-300, 300, 200)
    long = rng.integers(-120_000, 120_000, 70_000)
    table = nd.array(values)
    assert_same(table[rows, columns], values[rows, columns])
    assert_same(table.reshape(-1)[nd.array(long)], values.ravel()[long])
    assert_same(table.reshape(-1)[range(119_999, 7, -1)], values.ravel()[119_999:7:-1])
    table.reshape(-1)[long] = values.reshape(-1)[long] = np.arange(70_000)
    assert_same(table, values)


@host_only
def test_a_large_index_is_inside_the_budget_or_refused_first():
    grew = run_python("""
        def kib(key):
            return int(next(l for l in open("/proc/self/status") if l.startswith(key)).split()[1])

        table, side = mx.nd.ones((100, 2, 100)), np.zeros(6000, "i8")
        many = np.broadcast_to(np.int32(1), 30_000_000)
        keys = [many, (side[:, None], 0, side), (many[:9_000_000], slice(None), 0),
                mx.nd.zeros(1).broadcast_to((30_000_000,)), range(30_000_000), many[:1_500_000]]
        mx.storage.set_budget(ctx, "32MiB")
        before = kib("VmRSS")
        for key in keys:
            for use in (lambda: table[key], lambda: table.__setitem__(key, 0)):
                try:
                    use()
                except mx.OutOfMemoryError:
                    pass
        print(kib("VmHWM") - before >> 10)
    """)
    assert int(grew) < 40
