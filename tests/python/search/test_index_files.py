"""Index.save and Index.load."""

import contextlib
import os
import resource

import numpy as np
import pytest

import mxpool as mx
from mxpool.search import Index
from support import TESTS, MiB, array, assert_same, host_only, normal, spare_budget

pytestmark = host_only
DENSE_SAMPLE, SPARSE_SAMPLE = TESTS / "dense_format_1.index", TESTS / "sparse_format_1.index"
either_way = pytest.mark.parametrize("mmap", [False, True])


def csr(values):
    return array(values).tostype("csr")


def formula(ids, depth=16):
    """Whole numbers from -40 to 60, so scores are exact."""
    i, j = np.array(ids)[:, None], np.arange(depth)
    return np.float32((i * i * (j + 3) + i * (7 * j * j + 1) + 31 * j) % 1201 % 101 - 40)


def assert_best(found, scores, sign=-1):
    order = np.argsort(sign * scores, kind="stable")[:, : found[1].shape[1]]
    assert_same(found[1], order)
    np.testing.assert_allclose(found[0], np.take_along_axis(scores, order, 1), rtol=1e-5)


def flip(path, place, bit=0):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, place)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), place)


@either_way
def test_the_first_format_still_opens(mmap, each_vector_target):
    """It has AVX2's screens. Every 12th item was removed, and items 5 and 7 were replaced."""
    ids = np.arange(1153)
    items, queries = formula(np.where(np.isin(ids, [5, 7]), ids + 2000, ids)), formula(ids[:40])
    scores = np.where(ids % 12 == 0, -np.inf, queries @ items.T + ids % 7 * 100)
    index = Index.load(DENSE_SAMPLE, mmap)
    assert (index.metric, len(index), index.next_id) == ("dot", 1056, 1153)
    for rows, k in [(1, 3), (40, 3), (2, 1056)]:
        assert_best(index.topk(queries[:rows], k), scores[:rows])
    assert_same(index.within(queries, 9000).indices, np.nonzero(scores >= 9000)[1])


@either_way
def test_the_first_sparse_format_still_opens(mmap):
    """Item i has the bias i / 2, and its j-th value in column j * 10**8. Item 4 was removed."""
    items = np.float64(formula(range(12), 8).clip(20) - 20)
    rows, columns = np.nonzero(items)
    queries = mx.nd.sparse.csr_matrix(
        (items[rows, columns], (rows, columns * 10**8)), shape=(12, 2**30)
    )
    scores = ((items[:, None] - items) ** 2).sum(2) + np.arange(12) / 2
    scores[:, 4] = np.inf
    index = Index.load(SPARSE_SAMPLE, mmap)
    assert (index.metric, len(index), index.next_id) == ("l2", 11, 12)
    assert_best(index.topk(queries, 11), scores, 1)


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
def test_a_file_serves_another_kind_of_processor(tmp_path, metric, each_vector_target):
    items, queries = np.float64(normal(0, 2000, 24)), np.float64(normal(1, 20, 24))
    Index(np.float32(items), None, metric).save(tmp_path / "index")
    if metric == "cosine":
        items, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (items, queries))
    scores = ((queries[:, None] - items) ** 2).sum(2) if metric == "l2" else queries @ items.T
    for target in mx._core.vector_targets(with_variants=True):
        mx._core.use_vector_target(target)
        for mmap in (False, True):
            found = Index.load(tmp_path / "index", mmap).topk(queries, 4)
            assert_best(found, scores, 1 if metric == "l2" else -1)


@pytest.mark.parametrize("form", [np.array, csr])
@pytest.mark.parametrize("spare", [MiB // 8, 64 * MiB])
def test_a_file_holds_no_removed_or_replaced_vector(tmp_path, form, spare):
    items, bias = normal(0, 5000, 16), 1000 + np.arange(5000, dtype=np.float32) / 7
    index = Index(form(items), bias)
    index.remove([3, *range(1000, 2000), 4999])
    index.update([8], -items[8])
    with spare_budget(spare):
        index.save(tmp_path / "index")
    contents = (tmp_path / "index").read_bytes()
    kept = [i for i in (2, 3, 8, 1500, 4998, 4999) if items[i].tobytes() in contents]
    assert kept == [2, 4998]
    assert [i for i in (2, 3, 1500) if bias[i].tobytes() in contents] == [2]
    items[8], bias[[3, *range(1000, 2000), 4999]] = -items[8], -np.inf
    found = Index.load(tmp_path / "index").topk(100 * items[:9], 3)
    assert_best(found, np.float64(100 * items[:9]) @ items.T + bias)


@pytest.mark.parametrize("form", [np.array, csr])
def test_saving_over_the_file_that_is_mapped(tmp_path, form):
    items, path = formula(range(1200)), tmp_path / "index"
    scores = items[:9] @ items.T
    Index(form(items)).save(path)
    reader, writer = Index.load(path, mmap=True), Index.load(path, mmap=True)
    writer.remove(range(100, 1200))
    writer.save(path)
    assert_best(reader.topk(items[:9], 3), scores)
    for index in (writer, Index.load(path)):
        assert_best(index.topk(items[:9], 3), scores[:, :100])
    reader.save(path)
    assert_best(Index.load(path).topk(items[:9], 3), scores)
    assert os.listdir(tmp_path) == ["index"]


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path, index = tmp_path / "index", Index(normal(0, 50_000, 16))
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MiB, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write.*index.*too large"):
            index.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["index"], b"old")


@either_way
def test_other_files_are_refused(tmp_path, mmap):
    good, path = DENSE_SAMPLE.read_bytes(), tmp_path / "bad"
    for contents, cause in [
        (b"", "is no index"),
        (good[:12], "is no index"),
        ((TESTS / "format_1.states").read_bytes(), "is no index"),
        (good[:8] + b"\2" + good[9:], "has index format 2.*later release"),
        *[(good[:end], "is damaged: it is not as long") for end in (16, 16384, -8, -1)],
        *[(good + more, "is damaged: it is not as long") for more in (b"\0", good)],
    ]:
        path.write_bytes(contents)
        with pytest.raises(OSError, match=f"bad' {cause}"):
            Index.load(path, mmap)
    with pytest.raises(OSError, match="absent': No such file"):
        Index.load(tmp_path / "absent", mmap)


@pytest.mark.parametrize("sample", [DENSE_SAMPLE, SPARSE_SAMPLE], ids=["dense", "sparse"])
def test_a_flipped_bit_is_found_anywhere(tmp_path, sample):
    path = tmp_path / "bad"
    size = path.write_bytes(sample.read_bytes())
    for place in [0, 8, 15, *range(16, size, size // 30), *range(size - 89, size, 8)]:
        flip(path, place, place % 8)
        with pytest.raises(OSError, match="bad' .*damaged"):
            Index.load(path, mmap=place % 2)
        flip(path, place, place % 8)
    assert len(Index.load(path)) > 0


def test_a_file_that_is_cut_short_while_mapped(tmp_path):
    path = tmp_path / "index"
    path.write_bytes(DENSE_SAMPLE.read_bytes())
    mapped, copied = Index.load(path, mmap=True), Index.load(path)
    wanted = copied.topk(formula([1]), 3)
    os.truncate(path, 100)
    for call in (lambda: mapped.topk(formula([1]), 3), lambda: mapped.save(tmp_path / "other")):
        with pytest.raises(OSError, match="changed or cut short while it was mapped"):
            call()
    assert_same(copied.topk(formula([1]), 3)[1], wanted[1])
    assert os.listdir(tmp_path) == ["index"]


def test_a_mapped_sparse_index_is_outside_the_budget(tmp_path):
    items = formula(range(20_000))
    Index(csr(items)).save(tmp_path / "index")
    with spare_budget(MiB):
        assert_best(Index.load(tmp_path / "index").topk(items[:3], 5), items[:3] @ items.T)


LARGE, DAMAGED = 66_000, 65_900


def large_rows(ids):
    return np.float32(np.arange(256) == np.array(ids)[:, None] % 251) * np.float32(ids)[:, None]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Over 64 MiB, so it is not checked whole. Item i has the value i in column i % 251."""
    path, ids = tmp_path_factory.mktemp("large") / "index", np.arange(LARGE)
    items = np.zeros((LARGE, 256), np.float32)
    items[ids, ids % 251] = ids
    Index(items).save(path)
    yield path
    path.unlink()


@pytest.fixture
def damaged(large):
    place = large.read_bytes().rindex(large_rows([DAMAGED - 1, DAMAGED]).tobytes()) + 1024
    flip(large, place)
    yield large
    flip(large, place)


def test_a_mapped_index_may_be_larger_than_the_budget(large):
    query = large_rows([DAMAGED]) / DAMAGED
    with spare_budget(2 * MiB):
        index = Index.load(large)
        index.remove([DAMAGED])
        index.update([3], 1e6 * query)
        index.add(1e5 * query)
        values, ids = index.topk(query, 3)
        assert_same(index.within(query, DAMAGED - 251).indices, np.sort(ids[0]))
        with pytest.raises(mx.OutOfMemoryError):
            Index.load(large, mmap=False)
    assert values.tolist() == [[1e6, 1e5, DAMAGED - 251]]
    assert ids.tolist() == [[3, LARGE, DAMAGED - 251]]


def test_a_damaged_item_of_a_large_file_is_never_used(damaged, tmp_path):
    query = large_rows([DAMAGED]) / DAMAGED
    for use in [
        lambda index: index.topk(query, 1),
        lambda index: index.topk(query.repeat(40, 0), 100),
        lambda index: index.topk(csr(query), 1),
        lambda index: index.topk(query, 1, include=[5, DAMAGED]),
        lambda index: index.within(query, DAMAGED),
        lambda index: index.save(tmp_path / "copy"),
        lambda index: (index.remove([DAMAGED + 50]), index.save(tmp_path / "copy")),
        lambda index: Index.load(damaged, mmap=False),
    ]:
        with pytest.raises(OSError, match="is damaged: the block at byte"):
            use(Index.load(damaged))
    assert os.listdir(tmp_path) == []


def test_a_write_that_raises_has_not_happened(tmp_path):
    """The new rows are merged with those of the file, which can no longer be read."""
    items = formula(range(1100))
    Index(items).save(tmp_path / "index")
    index, added = Index.load(tmp_path / "index", mmap=True), []
    os.truncate(tmp_path / "index", 100)
    with contextlib.suppress(OSError):
        added = index.add(items)
    assert len(index) == 1100 + len(added)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[100:, 8:], np.s_[::-2]], ids=str)
@pytest.mark.parametrize("rows", [4000, 10], ids=["overwritten", "shortened"])
def test_a_table_that_numpy_mapped_is_watched(tmp_path, part, rows):
    path, items = tmp_path / "a table.npy", normal(0, 4000, 128)
    np.save(path, items)
    with spare_budget(items[part].nbytes * 3 // 4, mx.cpu()):
        index = Index(np.load(path, mmap_mode="r")[part])
    assert index.topk(items[part][7], 1)[1].tolist() == [[7]]
    np.save(path, -items[:rows])
    with pytest.raises(OSError, match=r"a table\.npy' was changed"):
        index.topk(items[part][7], 1)


def test_a_mapped_table_that_has_lost_its_name(tmp_path):
    path, items = tmp_path / "table.npy", normal(0, 4000, 128)
    np.save(path, items)
    mapped = np.load(path, mmap_mode="r")
    np.save(tmp_path / "next.npy", -items)
    os.replace(tmp_path / "next.npy", path)
    assert Index(mapped).topk(items[7], 1)[1].tolist() == [[7]]
