"""What recommend and predict --all compute of the items once, and keep between batches."""

import pathlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import mxpool as mx
from command_line import command, top_lines
from mxpool._cli import main, scoring
from mxpool._cli.batches import Batch
from mxpool._cli.table_scorer import Place, Tables
from support import MiB, assert_same, host_only, normal, spare_budget

sym, COUNT, DEPTH, HIDDEN = mx.sym, 2000, 16, 256
_rng = np.random.default_rng(2)
# Whole numbers, so that NumPy's scores are exact too, and have ties.
USERS, ITEMS, BIAS, LAYER = (
    np.float32(_rng.integers(-3, 4, shape))
    for shape in ((8, DEPTH), (COUNT, DEPTH), COUNT, (HIDDEN, DEPTH))
)
SCORES = USERS @ ITEMS.T
TOWERS = np.maximum(USERS @ LAYER.T, 0) @ np.maximum(ITEMS @ LAYER.T, 0).T
TOWER_WORK, TOWER_BYTES = COUNT * HIDDEN * DEPTH, COUNT * HIDDEN * 4
ALLOWED = np.arange(1, COUNT - 9, 3)
RECOMMEND = "recommend --users users.npy --items items.npy"
PREDICT = "predict m --all item --input rows.csv"


def save(head, **params):
    user, item = (
        sym.Embedding(sym.var(name), None, len(params[f"{name}s_weight"]), DEPTH, name=f"{name}s")
        for name in ("user", "item")
    )
    arrays = {name: mx.nd.array(each) for name, each in params.items()}
    mx.model.save_checkpoint("m", 0, head(user, item), arrays, {})


def layer(data, name, width):
    return sym.FullyConnected(data, sym.var(name), num_hidden=width, no_bias=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in (("users", USERS), ("items", ITEMS), ("bias", BIAS)):
        np.save(name, array)
    np.savetxt("rows.csv", range(8), "%d")
    np.savetxt("allow.txt", ALLOWED, "%d")
    w = sym.var("w")
    tower = lambda side: sym.FullyConnected(side, w, num_hidden=HIDDEN, no_bias=True).relu()  # noqa: E731
    head = lambda u, v: sym.sum(tower(u) * tower(v), axis=1)  # noqa: E731
    save(head, users_weight=USERS, items_weight=ITEMS, w=LAYER)
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
    scoring._loaded.clear()


@pytest.fixture
def calls(monkeypatch):
    """The number of items in each scan, and in each index that is built."""
    found, scan, index = SimpleNamespace(scans=[], indexes=[]), mx.search.topk, mx.search.Index

    def scanned(queries, items, *others, **named):
        found.scans.append(len(items))
        return scan(queries, items, *others, **named)

    def indexed(items, *others, **named):
        found.indexes.append(len(items))
        return index(items, *others, **named)

    monkeypatch.setattr(mx.search, "topk", scanned)
    monkeypatch.setattr(mx.search, "Index", indexed)
    return found


def run(words, batch_size=2):
    """The output's lines, without the header."""
    assert main(command(f"{words} --batch-size {batch_size} --output top.csv")[3:]) == 0
    return pathlib.Path("top.csv").read_text().splitlines()[1:]


def best(scores, allowed=slice(None), seen=()):
    masked = np.full_like(scores, -np.inf)
    masked[:, allowed] = scores[:, allowed]
    return top_lines(masked, 10, seen)[1:]


def write_seen(scores):
    """Each user's best items, whether they are allowed or not, and one beyond those allowed."""
    order = np.argsort(-scores)
    seen = [(user, item) for user in range(8) for item in [*order[user, :12], COUNT - 1]]
    np.savetxt("seen.csv", seen, "%d", ",")
    return seen


@host_only
@pytest.mark.parametrize("allows", [False, True])
def test_later_batches_share_one_index(calls, allows):
    seen, allowed = write_seen(SCORES + BIAS), ALLOWED if allows else np.arange(COUNT)
    words = f"{RECOMMEND} --item-bias bias.npy --seen seen.csv" + " --allow allow.txt" * allows
    assert run(words, 8) == best(SCORES + BIAS, allowed, seen)
    assert (calls.scans, calls.indexes) == ([COUNT], [])
    assert run(words) == best(SCORES + BIAS, allowed, seen)
    assert (calls.scans, calls.indexes) == ([COUNT] * 2, [len(allowed)])


@host_only
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("options", ["--metric cosine", "--allow allow.txt"])
def test_an_index_gives_the_bits_of_a_scan(calls, dtype, options):
    np.save("items", normal(0, COUNT, DEPTH).astype(dtype))
    assert run(f"{RECOMMEND} {options}") == run(f"{RECOMMEND} {options}", 8)
    assert len(calls.indexes) == 1


@host_only
def test_a_factorisation_machine_is_joined_once(calls):
    params = {"v": np.r_[USERS, ITEMS], "w1_weight": np.r_[np.ones(8), BIAS], "w0_weight": [2]}
    mx.nd.save("fm.params", {name: mx.nd.array(each) for name, each in params.items()})
    assert run("recommend --sagemaker fm.params --user-features 0:8") == best(SCORES + BIAS + 3)
    assert (calls.scans, calls.indexes) == ([COUNT], [COUNT])


@host_only
@pytest.mark.parametrize(("dtype", "indexes"), [("float32", 1), ("float64", 0)])
def test_an_index_takes_at_most_half_of_the_budget(calls, dtype, indexes):
    """The screens take under 2 MiB, and a float32 copy of the table 3 more."""
    table = np.tile(ITEMS, (6, 4))
    np.save("users", np.tile(USERS, 4))
    np.save("items", table.astype(dtype))
    with spare_budget(6 * MiB):
        assert run(RECOMMEND) == best(np.tile(SCORES, 6) * 4)
    assert len(calls.indexes) == indexes


def shards(allowed=None):
    job = scoring.Job(
        Tables(Place.of("users.npy"), Place.of("items.npy"), None, "dot"), (), mx.cpu(), None, None
    )
    request = scoring.Request(8, range(COUNT), 3, allowed, False)
    return job, [request.within(range(first, first + 500)) for first in range(0, COUNT, 500)]


def check_shard(job, request):
    found = scoring.score_in_worker(job, Batch(8, {"user": np.arange(8)}), request)
    own = np.arange(500) if request.allowed is None else request.allowed
    items = own + request.columns.start
    assert_same(found.items, items[np.argsort(-SCORES[:, items], kind="stable")[:, :3]])


@host_only
def test_a_workers_threads_share_an_index_for_each_shard(calls):
    for allowed in (np.arange(0, COUNT, 2), np.arange(1, COUNT, 2)):  # as two jobs would
        job, requests = shards(allowed)
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(check_shard, [job] * 16, requests * 4))
    assert (calls.scans, calls.indexes) == ([500] * 8, [250] * 8)
    assert len(scoring._loaded[job]._shards) == 4


@host_only
def test_shards_share_the_room(calls, monkeypatch):
    monkeypatch.setattr("mxpool._cli.table_scorer._INDEX_BYTES_PER_ITEM", 3 * MiB // 500)
    job, requests = shards()
    with spare_budget(8 * MiB):
        for request in requests * 3:
            check_shard(job, request)
    assert 0 < len(calls.indexes) < 3


@host_only
def test_a_batch_that_lacks_memory_gets_that_of_the_index(monkeypatch):
    """Here a search needs 6 MiB of the 8, and an index that another thread is reading holds 3."""
    scan, built, (job, (request, *_)) = mx.search.topk, [], shards()
    is_read, has_failed = threading.Event(), threading.Event()

    def needy(*arguments, **named):
        mx.nd.empty(6 * MiB, dtype="uint8")
        return scan(*arguments, **named)

    class Greedy:
        def __init__(self, items, *others, copy):
            self.items, self.held = items, mx.nd.empty(3 * MiB, dtype="uint8")
            built.append(None)

        def topk(self, queries, k, exclude, dtype):
            if is_read.is_set():
                has_failed.set()
                return needy(queries, self.items, k)
            is_read.set()
            assert has_failed.wait(30)
            time.sleep(0.05)  # long enough for a retry that did not wait to fail
            return scan(queries, self.items, k)

    monkeypatch.setattr(mx.search, "Index", Greedy)
    monkeypatch.setattr(mx.search, "topk", needy)
    with spare_budget(8 * MiB), ThreadPoolExecutor(1) as threads:
        check_shard(job, request)
        reader = threads.submit(check_shard, job, request)
        assert is_read.wait(30)
        for _ in range(3):
            check_shard(job, request)
        reader.result()
    assert len(built) == 1


def work_of(words, wanted):
    before = mx._core.arithmetic_done()
    assert run(words, 1) == wanted
    return mx._core.arithmetic_done() - before


@pytest.mark.parametrize("options", ["", "--allow allow.txt", "--columns 500:1500 --top-k 10"])
def test_later_batches_share_the_items_tower(options):
    chosen = {"": range(COUNT), "--all": ALLOWED, "--col": range(500, 1500)}[options[:5]]
    wanted = best(TOWERS, chosen, write_seen(TOWERS))
    work = work_of(f"{PREDICT} --seen seen.csv {options}", wanted)
    assert 2 <= work / (TOWER_WORK * len(chosen) / COUNT) < 4  # of 8 batches


@host_only
def test_a_tower_that_does_not_fit_stays_lazy():
    with spare_budget(TOWER_BYTES * 3 // 2):
        assert work_of(PREDICT, best(TOWERS)) >= 8 * TOWER_WORK


def test_unranked_columns_of_a_kept_tower():
    words = f"{PREDICT} --columns 700:900 --batch-size 2 --output all.npy"
    assert main(command(words)[3:]) == 0
    assert_same(np.load("all.npy"), TOWERS[:, 700:900])


@pytest.mark.parametrize("options", ["", "--allow allow.txt"])
def test_kept_parts_give_the_bits_of_lazy_ones(options):
    """The items meet the users in a split layer, in a product, and as a plain value."""

    def head(u, v):
        hidden = layer(sym.concat(u, v.tanh(), u * v.sigmoid()), "first", 8).relu()
        return layer(sym.concat(hidden, u * v, v), "last", 1) + sym.max(u - v, 1, keepdims=True)

    shapes = {
        "users_weight": (8, 16),
        "items_weight": (COUNT, 16),
        "first": (8, 48),
        "last": (1, 40),
    }
    save(head, **{name: normal(seed, *shape) for seed, (name, shape) in enumerate(shapes.items())})
    assert run(f"{PREDICT} {options}") == run(f"{PREDICT} {options}", 8)
