"""An index that changes: its answers, its memory, and its use by threads and children."""

import concurrent.futures
import pickle
import threading

import numpy as np
import pytest

import mxpool as mx
from support import MiB, array, assert_same, host_only, normal, run_python, spare_budget

METRICS = ["dot", "cosine", "l2"]


def csr(values):
    return array(values).tostype("csr")


def in_use():
    return mx.storage.stats(mx.cpu()).in_use


def all_scores(queries, items, metric):
    q, x = np.float64(queries), np.float64(items)
    if metric == "l2":
        return (q**2).sum(1)[:, None] + (x**2).sum(1) - 2 * q @ x.T
    if metric == "cosine":
        q, x = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-9) for each in (q, x))
    return q @ x.T


@pytest.mark.parametrize("make", [np.array, array])
@pytest.mark.parametrize("metric", METRICS)
def test_an_index_answers_for_the_table_as_it_was(make, metric):
    queries, items = normal(0, 20, 16), normal(1, 3000, 16)
    table, bias = make(items[:2900]), make(np.zeros(2900, np.float32))
    index, added = mx.search.Index(table, bias, metric), make(items[2900:])
    index.add(added)
    table[:], bias[:], added[:] = 7, 7, 7
    scores = all_scores(queries, items, metric)
    values, ids = index.topk(queries, 3)
    assert_same(ids, np.argsort(scores if metric == "l2" else -scores)[:, :3])
    np.testing.assert_allclose(values, np.take_along_axis(scores, ids, 1), rtol=2e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("first", [0, 3000])
@host_only
def test_an_index_follows_its_updates(metric, first):
    rng = np.random.default_rng(first)
    items, bias, queries = normal(0, first, 24), normal(1, first), normal(2, 5, 24)
    given = items.copy()
    given.flags.writeable = False
    index = mx.search.Index(given, bias, metric)
    for step in range(60):
        count = int(rng.choice([1, 3, 40, 1500], p=[0.4, 0.3, 0.2, 0.1]))
        rows, new_bias = normal(step, count, 24) + queries[0] / 2, normal(step + 99, count)
        if step % 4 == 0:
            assert_same(index.add(rows, new_bias), len(items) + np.arange(count))
            items, bias = np.vstack([items, rows]), np.append(bias, new_bias)
        else:
            ids = rng.integers(len(items), size=count)
            index.update(ids, rows, new_bias if step % 2 else None)
            items[ids] = rows
            if step % 2:
                bias[ids] = new_bias
        allowed = np.flatnonzero(rng.random(len(items)) < 0.2) if step % 3 == 0 else None
        wanted = mx.search.topk(queries, items, 6, bias, metric, include=allowed)
        for found, each in zip(index.topk(queries, 6, include=allowed), wanted, strict=True):
            assert_same(found, each)
        assert len(index) == len(items)


@host_only
def test_an_update_costs_its_rows():
    index = mx.search.Index(normal(0, 100_000, 32))
    built = index._index.segments
    with spare_budget(MiB):
        for step in range(2000):
            index.update([step % 500, 7, 99_999], normal(step, 3, 32))
    assert index._index.segments <= built + 8


class Model:
    """A plain table of small integers, so that only the cosine rounds."""

    def __init__(self, items, metric):
        self.items, self.metric = items.copy(), metric
        self.bias, self.live = np.zeros(len(items)), np.ones(len(items), bool)

    def add(self, rows, bias):
        self.items = np.vstack([self.items, rows])
        self.bias = np.append(self.bias, np.zeros(len(rows)) if bias is None else bias)
        self.live = np.append(self.live, np.ones(len(rows), bool))

    def update(self, ids, rows, bias):
        self.items[ids] = rows
        if bias is not None:
            self.bias[ids] = bias

    def check(self, index, queries, form, include):
        count = len(self.items)
        assert (len(index), index.next_id, index.metric) == (self.live.sum(), count, self.metric)
        sign, k = 1 if self.metric == "l2" else -1, 12
        keys = sign * (all_scores(queries, self.items, self.metric) + self.bias)
        keys[:, ~self.live] = np.inf
        if include is not None:
            keys[:, ~np.isin(np.arange(count), include)] = np.inf
        keys = np.pad(keys, [(0, 0), (0, k)], constant_values=np.inf)
        order = np.argsort(keys, kind="stable")[:, :k]
        best = np.take_along_axis(keys, order, 1)
        values, ids = index.topk(form(queries), k, include=include)
        np.testing.assert_allclose(sign * values, best, atol=1e-6)
        np.testing.assert_allclose(np.take_along_axis(keys, ids, 1), best, atol=1e-6)
        if self.metric != "cosine":
            assert_same(ids, np.where(np.isinf(best), -1, order))

        bars = np.nan_to_num(best[:, -1], posinf=1e6) + (0.01234 if self.metric == "cosine" else 0)
        pairs = index.within(form(queries), sign * bars, include=include)
        rows, columns = np.nonzero(keys <= bars[:, None])
        assert pairs.shape == (len(queries), count)
        assert_same(pairs.indptr, np.searchsorted(rows, np.arange(len(queries) + 1)))
        assert_same(pairs.indices, columns)
        np.testing.assert_allclose(sign * pairs.data.asnumpy(), keys[rows, columns], atol=1e-6)


FORMS = {
    "float32": np.float32,
    "float16": np.float16,
    "mxpool": lambda x: array(np.float32(x)),
    "sparse": lambda x: csr(np.float32(x)),
    # Distances are the same after a shift, but a narrower type would lose them.
    "float64": lambda x: x + 2.0**40,
    "int64": lambda x: x + 2**60,
}


@host_only
@pytest.mark.parametrize(
    ("name", "metric"),
    [(name, metric) for name in ("float32", "sparse") for metric in METRICS]
    + [("float16", "dot"), ("mxpool", "cosine"), ("float64", "l2"), ("int64", "l2")],
)
def test_random_writes_agree_with_a_plain_table(tmp_path, name, metric):
    rng = np.random.default_rng([list(FORMS).index(name), METRICS.index(metric)])

    def vectors(count):
        share = 0.15 if name == "sparse" else 1
        return rng.integers(-3, 4, (count, 17)) * (rng.random((count, 17)) < share)

    def form(rows):
        is_mixed = name not in ("float64", "int64") and rng.random() < 0.3
        return FORMS[rng.choice(list(FORMS)[:4]) if is_mixed else name](rows)

    model = Model(vectors(4500), metric)
    index = mx.search.Index(FORMS[name](model.items), None, metric)
    for action in rng.permutation(["add", "update", "remove", "reopen"] * 7):
        count = rng.choice([0, 1, 40, 1300])
        rows, bias = vectors(count), rng.integers(-2, 3, count) if rng.random() < 0.3 else None
        ids = rng.choice(np.flatnonzero(model.live), count)
        if action == "add":
            assert_same(index.add(form(rows), bias), len(model.items) + np.arange(count))
            model.add(rows, bias)
        elif action == "update":
            index.update(ids, form(rows), bias)
            model.update(ids, rows, bias)
        elif action == "remove":
            index.remove(ids)
            model.live[ids] = False
        else:
            index.save(tmp_path / "index")
            index = mx.search.Index.load(tmp_path / "index", mmap=rng.random() < 0.5)
        include = rng.integers(len(model.items), size=900) if rng.random() < 0.3 else None
        model.check(index, vectors(rng.choice([1, 9])), form, include)


@host_only
@pytest.mark.parametrize("form", [np.array, csr])
def test_ids_are_not_used_again(tmp_path, form):
    rows = form(np.eye(3, dtype=np.float32))
    index = mx.search.Index(rows)
    index.remove({2})
    assert index.add(rows).tolist() == [3, 4, 5]
    index.remove([5, 4, 3, 1, 0, 0])
    index.save(tmp_path / "index")
    for each in (index, mx.search.Index.load(tmp_path / "index")):
        assert (len(each), each.topk([1, 1, 1], 2)[1].tolist()) == (0, [[-1, -1]])
        assert each.add(rows).tolist() == [6, 7, 8]
        assert each.topk([1, 2, 3], 4)[1].tolist() == [[8, 7, 6, -1]]


@host_only
@pytest.mark.parametrize("form", [np.array, csr])
def test_a_refused_write_changes_nothing(form):
    items, queries = normal(0, 20_000, 32), normal(1, 3, 32)
    index, opposite = mx.search.Index(form(items)), form(-items)
    best = np.argsort(-all_scores(queries, items, "dot"))[:, :5]
    gone = int(np.setdiff1d(np.arange(99), best)[0])
    index.remove([gone])
    before, others = in_use(), np.delete(np.arange(20_000), gone)
    for error, cause, write in [
        (IndexError, f"item {gone} has been removed", lambda: index.remove([*best[0], gone])),
        (IndexError, "id 20000 is not among", lambda: index.remove([*best[0], 20_000])),
        (IndexError, "has been removed", lambda: index.update([best[0, 0], gone], items[:2])),
        (ValueError, "bias must have", lambda: index.update(best[0], items[:5], [1, 2])),
        (ValueError, "rows have 3 values each", lambda: index.add(items[:2, :3])),
        (MemoryError, "budget", lambda: index.update(others, opposite[1:])),
        (MemoryError, "budget", lambda: index.add(opposite * 2)),
    ]:
        with spare_budget(MiB), pytest.raises(error, match=cause):
            write()
    assert in_use() == before
    # A later version would show any mark that a refused write had left.
    index.remove(index.add(np.zeros(32)))
    assert (len(index), index.next_id) == (19_999, 20_001)
    assert_same(index.topk(queries, 5)[1], best)


def table_of(name, count, depth):
    values = np.resize(np.int64(normal(0, 1009, depth) * 100), (count, depth))
    return FORMS[name](values * (values > 50) if name == "sparse" else values)


@host_only
@pytest.mark.parametrize("name", FORMS)
def test_removed_items_give_their_memory_back(name):
    start = in_use()
    index = mx.search.Index(table_of(name, 70_000, 32), None, "l2")
    full, ids = in_use() - start, np.random.default_rng(0).permutation(70_000)
    for some in np.split(ids, [28_000, 42_000, 63_000]):
        index.remove(some)
        # A quarter of a segment may be dead, and each row has an id and a mark.
        assert in_use() - start <= 1.45 * full * len(index) / 70_000


@host_only
@pytest.mark.parametrize("name", FORMS)
def test_replaced_items_give_their_memory_back(name):
    rows, start = table_of(name, 1000, 32), in_use()
    index = mx.search.Index(table_of(name, 10_000, 32), None, "l2")
    full, rng = in_use() - start, np.random.default_rng(0)
    for _ in range(30):
        index.update(rng.choice(10_000, 1000, replace=False), rows)
    assert in_use() - start <= 1.5 * full


@host_only
@pytest.mark.parametrize("name", ["float32", "sparse"])
def test_memory_comes_back_without_room_for_a_second_table(name):
    count, start = 400_000, in_use()
    index = mx.search.Index(table_of(name, count, 16))
    full = in_use() - start
    with spare_budget(full // 3):
        for step in range(20):
            index.remove(np.arange(step, count, 40))
    assert in_use() - start <= 0.75 * full


@host_only
def test_a_query_sees_an_update_whole():
    ids, query = [3, 1999, 2500], np.ones(16, np.float32)
    index, done = mx.search.Index(normal(0, 3000, 16) / 100), threading.Event()
    index.update(ids, np.ones((3, 16)))

    def ask():
        seen = set()
        while not done.is_set() or not seen:
            scores, found = index.topk(query, 3)
            assert (found[0].tolist(), len(set(scores[0]))) == (ids, 1)
            seen.add(scores[0, 0])

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(ask) for _ in range(3)]
        try:
            for step in range(300):
                index.update(ids, np.full((3, 16), 1 + step % 7))
        finally:
            done.set()
        for reader in readers:
            reader.result()


@host_only
@pytest.mark.parametrize("form", [np.array, csr])
def test_threads_write_query_and_save_at_once(tmp_path, form):
    index = mx.search.Index(form(np.zeros((1100, 16), np.float32)))

    def work(column):
        query, kept = np.eye(16, dtype=np.float32)[column], []
        for step in range(30):
            ids = index.add(form(np.stack([query] * 3)))
            index.remove(ids[1:])
            kept.append(ids[0])
            seen = index
            if step % 10 == 9:
                index.save(tmp_path / str(column))
                seen = mx.search.Index.load(tmp_path / str(column))
            assert seen.within(query, 1).indices.asnumpy().tolist() == kept
        return kept

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        kept = np.concatenate(list(pool.map(work, range(4))))
    assert_same(np.sort(kept), 1100 + 3 * np.arange(120))
    assert len(index) == 1220


@host_only
def test_a_child_gets_a_whole_index_of_its_own(tmp_path):
    run_python(f"""
        import os, signal, threading
        ids, query, done = [3, 1999, 2500], np.ones(16), threading.Event()
        mx.search.Index(np.zeros((3000, 16))).save("{tmp_path}/index")
        index = mx.search.Index.load("{tmp_path}/index", mmap=True)
        index.update(ids, np.ones((3, 16)))

        def repeat(call):
            while not done.is_set():
                call()

        def is_whole():
            scores, found = index.topk(query, 3)
            return found.tolist() == [ids] and len(set(scores[0])) == 1

        write = lambda: index.update(ids, np.full((3, 16), np.random.randint(1, 9)))
        for call in (write, is_whole):
            threading.Thread(target=repeat, args=[call]).start()
        try:
            for _ in range(10):
                if (child := os.fork()) == 0:
                    try:
                        signal.alarm(60)
                        assert is_whole()
                        index.remove(ids)
                        assert index.add(query) == index.topk(query, 1)[1] == 3000
                        os._exit(0)
                    finally:
                        os._exit(1)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        assert is_whole() and len(index) == index.next_id == 3000
    """)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda index, x: index.topk(x, 1, exclude=[[0]]), "exclude has 1 rows"),
        (lambda index, x: index.update([5], x[0]), "id 5 is not among"),
        (lambda index, x: index.update([0.5], x[0]), "not a whole number"),
        (lambda index, x: index.update([1, 2], x[0]), "2 ids, but 1 rows"),
        (lambda index, x: index.remove([-1]), "id -1 is not among"),
        (lambda index, x: index.remove(x[:, 0] > 0), "not a mask"),
        (lambda index, x: pickle.dumps(index), "Index.load"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    items = normal(0, 5, 4)
    with pytest.raises(mx.MXNetError, match=cause):
        call(mx.search.Index(items), items)
