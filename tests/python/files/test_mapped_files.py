"""A mapped file that is overwritten or cut short in place."""

import os
import pickle
import resource
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import mxpool as mx
from support import array, assert_same

SHAPE = (4000, 16)


def overwrite(path):
    np.save(path, np.full(SHAPE, 2, "float32"))


def shorten(path):
    os.truncate(path, 200)


def assigned(table):
    mx.nd.zeros((2 * SHAPE[0], 16))[::2] = table


def added(table):
    target = mx.nd.zeros(SHAPE).copy()
    target += table


def scores(table):
    return mx.nd.dot(array(np.ones((2, 16), "float32")), table, transpose_b=True)


READS = {
    "asnumpy": lambda table: table.asnumpy(),
    "one row": lambda table: table[3999].asnumpy(),
    "sum": lambda table: table.sum().asnumpy(),
    "lookup": lambda table: table.take(array([3999])).asnumpy(),
    "as ids": lambda table: mx.nd.ones((5, 2)).take(table),
    "topk": lambda table: mx.nd.topk(scores(table), k=5),
    "rank": lambda table: mx.nd.rank(scores(table), array([1, 2])),
    "chunks": lambda table: list(table.iter_chunks()),
    "row_sparse": lambda table: table.tostype("row_sparse"),
    "csr": lambda table: table.tostype("csr"),
    "assignment": assigned,
    "update": added,
    "save": lambda table: mx.nd.save(os.devnull, [table]),
    "pickle": pickle.dumps,
    "dlpack": lambda table: table.__dlpack__(),
    "dlpack, shared": lambda table: table.__dlpack__(max_version=(1, 0), copy=False),
}


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "live.npy", np.ones(SHAPE, "float32"))
    return tmp_path / "live.npy"


@pytest.mark.parametrize("change", [overwrite, shorten])
@pytest.mark.parametrize("read", READS)
def test_every_read_names_the_changed_file(path, change, read):
    (table,) = mx.nd.load(path)
    READS[read](table)
    change(path)
    with pytest.raises(mx.MXNetError, match=r"live\.npy' was changed"):
        READS[read](table)


def test_a_change_between_chunks_ends_the_read(tmp_path):
    np.save(tmp_path / "long.npy", np.ones(1 << 23, "float32"))
    chunks = mx.nd.load(tmp_path / "long.npy")[0].iter_chunks()
    _, first = next(chunks)
    shorten(tmp_path / "long.npy")  # the next tile takes a bus error
    with pytest.raises(mx.MXNetError, match=r"long\.npy' was changed"):
        next(chunks)
    assert (first == 1).all()


def test_renaming_and_deleting_change_nothing(path):
    (table,) = mx.nd.load(path)
    mx.nd.zeros(SHAPE).to_npy(path)
    assert_same(table, np.ones(SHAPE, "float32"))
    (table,) = mx.nd.load(path)
    path.unlink()
    assert_same(table, np.zeros(SHAPE, "float32"))


def test_a_result_is_checked_against_each_of_its_files(path, tmp_path):
    np.save(tmp_path / "other.npy", np.ones(SHAPE, "float32"))
    (first,), (second,) = mx.nd.load(path), mx.nd.load(tmp_path / "other.npy")
    both = first + second
    overwrite(tmp_path / "other.npy")
    assert first[0, 0].asscalar() == 1
    with pytest.raises(mx.MXNetError, match=r"other\.npy"):
        both.asnumpy()


def test_more_files_than_descriptors_can_be_mapped(path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (400, limits[1]))
    try:
        tables = [mx.nd.load(path)[0] for _ in range(500)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    overwrite(path)
    with pytest.raises(mx.MXNetError, match="was changed"):
        tables[-1].asnumpy()


def test_another_librarys_bus_error_still_ends_the_process(path):
    program = """
        import os, sys, numpy as np, mxpool as mx
        ours, theirs = mx.nd.load(sys.argv[1]), np.load(sys.argv[1], mmap_mode="r")
        os.truncate(sys.argv[1], 0)
        theirs.sum()
    """
    run = subprocess.run([sys.executable, "-c", textwrap.dedent(program), path], timeout=60)
    assert run.returncode == -signal.SIGBUS


def test_a_store_to_a_page_that_the_writer_had_dirtied(tmp_path):
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True).strip()
    if kind in ("tmpfs", "ramfs"):
        pytest.skip("pages of a file system in memory are never clean")
    writer = np.lib.format.open_memmap(tmp_path / "live.npy", "w+", "float32", SHAPE)
    writer[:] = 1
    (table,) = mx.nd.load(tmp_path / "live.npy")
    assert table.mean().asscalar() == 1
    writer[:500] = 2
    with pytest.raises(mx.MXNetError, match=r"live\.npy' was changed"):
        table.mean().asscalar()
