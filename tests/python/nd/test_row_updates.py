"""An update of some rows of a row_sparse array costs those rows."""

import pickle

import numpy as np
import pytest

import mxpool as mx
from support import array, assert_same, normal

nd = mx.nd


def rows_of(values, ids, length):
    return nd.sparse.row_sparse_array((values, ids), shape=(length, *values.shape[1:]))


def add_in_place(w, ids, g):
    w += rows_of(g, ids, len(w))


def subtract_in_place(w, ids, g):
    w -= -1 * rows_of(g, ids, len(w))


def add_out(w, ids, g):
    nd.elemwise_add(rows_of(g, ids, len(w)), w, out=w)


def assign_sum(w, ids, g):
    w[:] = w + rows_of(g, ids, len(w))


def add_to_rows(w, ids, g):
    w[ids] += array(g)


def assign_rows(w, ids, g):
    w[ids] = nd.take(w, array(ids)) + array(g)


WAYS = [add_in_place, subtract_in_place, add_out, assign_sum, add_to_rows, assign_rows]


@pytest.mark.parametrize("update", WAYS)
def test_an_update_takes_memory_for_its_rows_alone(ctx, update):
    stored = np.arange(0, 40_000, 2)
    w = rows_of(np.ones((len(stored), 64), "float32"), stored, 2**40)
    ids, g = np.append(np.arange(100), 2**39), normal(0, 101, 64)
    before = mx.storage.stats(ctx)
    mx.storage.reset_peak(ctx)
    for _ in range(2):
        update(w, ids, g)
    after = mx.storage.stats(ctx)
    assert after.peak_in_use - before.in_use < w.data.size * 4 / 10
    assert after.bytes_copied_on_write == before.bytes_copied_on_write
    assert_same(w[ids], np.isin(ids, stored)[:, None].astype("float32") + g + g)
    assert_same(w.indices, np.union1d(stored, ids))


@pytest.mark.parametrize("hold", ["w.tostype('default')", "w.copy()", "w.data", "w + one"])
def test_what_is_held_keeps_its_values_and_the_copy_is_counted(ctx, hold):
    w = rows_of(np.ones((500, 16), "float32"), np.arange(500), 1000)
    one = rows_of(np.ones((1, 16), "float32"), [499], 1000)
    held = eval(hold, {"w": w, "one": one})
    expected = held.asnumpy()
    copied = mx.storage.stats(ctx).bytes_copied_on_write
    for _ in range(3):
        w[3:5] += 1
    assert mx.storage.stats(ctx).bytes_copied_on_write - copied == 500 * 16 * 4
    assert_same(held.asnumpy(), expected)
    assert w[2:6].asnumpy()[:, 0].tolist() == [1, 4, 4, 1]


def test_new_rows_move_the_others_only_now_and_then(ctx):
    w, moves = nd.zeros((10**9, 256), stype="row_sparse"), 0
    for step in range(300):
        before = mx.storage.stats(ctx).in_use
        mx.storage.reset_peak(ctx)
        add_in_place(w, np.int64([10**9 - 1 - 7 * step]), np.full((1, 256), step, "float32"))
        moves += mx.storage.stats(ctx).peak_in_use - before > 16 * 1024
    assert 0 < moves <= 6
    assert_same(w.data[:, 0], np.arange(300, dtype="float32")[::-1])


@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_updates_and_holders(tmp_path, seed):
    random = np.random.default_rng(seed)
    w, model, stored, held = nd.zeros((200, 30), stype="row_sparse"), np.zeros((200, 30)), set(), []
    model = model.astype("float32")
    for step in range(60):
        ids = random.choice(200, random.integers(1, 9), replace=False)
        g, choice = normal(step, len(ids), 30), random.integers(len(WAYS) + 2)
        if choice < len(WAYS):
            WAYS[choice](w, ids, g)
        elif choice == len(WAYS):
            w = w + rows_of(g, ids, 200)
        else:
            total = w + rows_of(g, ids, 200)
            w[:] = total
        model[ids] += g
        stored |= set(ids)
        if choice > len(WAYS) or random.random() < 0.15:
            held.append((total if choice > len(WAYS) else w.copy(), model.copy()))
        assert_same(w.asnumpy(), model)
    nd.save(tmp_path / "w", [w])
    for each in (w, w * 1, pickle.loads(pickle.dumps(w)), nd.load(tmp_path / "w")[0]):
        assert each.indices.asnumpy().tolist() == sorted(stored)
        assert_same(each.data.asnumpy(), model[sorted(stored)])
    for each, expected in held:
        assert_same(each.asnumpy(), expected)


def test_assignment_keeps_the_last_of_repeats_and_checks_first():
    w = nd.zeros((5, 2), stype="row_sparse")
    w[[3, -1, 3]] = [[1, 1], [2, 2], [3, 3]]
    w[:2] = 0
    with pytest.raises(IndexError, match="5"):
        w[[2, 5]] = 1
    with pytest.raises(ValueError, match="broadcast"):
        w[[2]] = [1, 2, 3]
    assert w.indices.asnumpy().tolist() == [0, 1, 3, 4]
    assert w.data.asnumpy()[:, 0].tolist() == [0, 0, 3, 2]
