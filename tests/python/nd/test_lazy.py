"""A result shows its inputs as they were at the call, and views share their array's memory."""

import numpy as np
import pytest

import mxpool as mx
from support import (
    EMULATED,
    MiB,
    array,
    assert_same,
    host_only,
    huge_lookup,
    run_python,
    spare_budget,
)

TABLE = np.arange(4 * 9000, dtype="float32").reshape(4, 9000)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_inputs_overwritten_before_the_read(stype):
    ids, weight = mx.nd.array([3, 1]), array(TABLE).tostype(stype)
    out = mx.nd.Embedding(ids, weight, 4, 9000)
    ids[:] = 0
    weight[:] = 5
    assert_same(out, TABLE[[3, 1]])
    assert_same(weight, np.full_like(TABLE, 5))


def test_views_follow_a_buffer_that_was_copied_on_write():
    a = array(TABLE)
    row, strided = a[1], a[:, ::2]
    row[:2] = -1
    a[1, 2] = -2
    assert_same(strided, TABLE[:, ::2])
    assert_same(a[1, :4], np.float32([-1, -1, -2, 9003]))
    assert_same(row[:4], a[1, :4])


def test_writing_through_a_view_of_a_lazy_array():
    out = array(TABLE).take(mx.nd.array([2, 2, 0]))
    row, flat = out[1], out.reshape(-1)
    row[0] = -1
    assert not out.is_lazy
    assert_same(out[:, 0], np.float32([18000, -1, 0]))
    assert flat[9000].asscalar() == -1


def test_a_write_in_place_takes_no_memory(ctx):
    a = mx.nd.zeros((64, 9000))
    mx.storage.reset_peak(ctx)
    a[3] = 1
    a[4] = a[3]
    stats = mx.storage.stats(ctx)
    assert stats.peak_in_use - stats.in_use < 2 * 36000
    assert a[4, 8999].asscalar() == 1


def test_overlapping_assignments():
    a, expected = array(TABLE), TABLE.copy()
    for target, source in [(np.s_[1:], np.s_[:-1]), (np.s_[:], np.s_[::-1, ::-1])]:
        a[target] = a[source]
        expected[target] = expected[source].copy()
    assert_same(a, expected)


def test_a_write_that_cannot_fit_changes_nothing():
    out = huge_lookup()
    table = mx.nd.ones((2, 2 * MiB))
    held = table[:, ::2]
    with spare_budget(4 * MiB):
        for target in (out, table):
            with pytest.raises(mx.OutOfMemoryError):
                target[1, 0] = 7
            assert target[1, 0].asscalar() == 1
        del held
        table[1, 0] = 7
    assert table[1, 0].asscalar() == 7


def test_moving_a_small_part_does_not_copy_the_array():
    a = mx.nd.arange(4_000_000).reshape(10_000, 400)
    with spare_budget(4 * MiB):
        column = a[:, 0]
        a[:, 0] = a[:, 1]
        a[list(range(20))] = a[list(range(20, 40))]
    assert_same(a[0, :3], np.float32([8001, 8001, 8002]))
    assert_same(column[:2], np.float32([0, 400]))


def test_views_let_go_of_the_inputs_once_their_array_is_stored(ctx):
    before = mx.storage.stats(ctx).in_use
    out = array(TABLE).take(mx.nd.array([2]))
    views = [out[0, start:] for start in range(9)]
    out[0, 8] = -1
    assert mx.storage.stats(ctx).in_use - before < 2 * TABLE[0].nbytes
    assert views[8][0].asscalar() == -1


def test_long_chains_stay_shallow():
    a = array(TABLE)
    for _ in range(500):
        a = a[::-1].astype("float64").astype("float32")
    assert_same(a, TABLE)


def test_a_chain_that_cannot_be_stored_ends_with_an_error():
    def extend(out):
        for _ in range(1000):
            out = out.astype("int32").astype("float32")
            assert out[1, 4].asscalar() == 5

    out = huge_lookup()
    with spare_budget(4 * MiB), pytest.raises(mx.MXNetError, match="256 operators deep"):
        extend(out)


def test_chunks_show_the_array_as_it_was_at_the_call():
    a = array(TABLE)
    chunks = a.iter_chunks()
    a[:] = 0
    assert_same(np.concatenate([block for _, block in chunks]), TABLE)


@pytest.mark.parametrize("read", ["tostype('row_sparse')", "to_npy('/dev/null')"])
def test_ctrl_c_stops_a_long_read(read):
    output = run_python(f"""
        import os, signal, threading
        out = (mx.nd.zeros((2**24, 2**24), ctx, stype="row_sparse") + 1) * 0
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            out.{read}
        except KeyboardInterrupt:
            print(mx.storage.stats(ctx).in_use, out[5, 5].asscalar())
    """)
    assert output == "0 0.0\n"


def interrupted(setup, write):
    """The distinct values of `a` after Ctrl-C has come in the middle of a write."""
    return run_python(f"""
        import signal, numpy as np
        {setup}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            {write}
            while True:
                pass
        except KeyboardInterrupt:
            print(np.unique(a.asnumpy()).tolist())
    """)


@host_only
@pytest.mark.parametrize(
    "write", ["a[:] = nd.dot(u, u.T)", "a[:, ::-1] = nd.dot(u, u.T)", "a[:] = x.T"]
)
def test_ctrl_c_never_leaves_half_an_assignment(write):
    setup = "nd = mx.nd; a = nd.zeros((4096, 4096)).copy(); u = nd.ones((4096, 256)).copy()"
    setup += "; x = np.full(a.shape, 256.0)"
    assert interrupted(setup, write) in ("[0.0]\n", "[256.0]\n")


@pytest.mark.skipif(EMULATED, reason="it would take minutes to run the launches that are queued")
def test_ctrl_c_stops_a_long_assignment():
    setup = "a = mx.nd.zeros(64, ctx).copy(); z = mx.nd.zeros((64, 2**44), ctx, stype='row_sparse')"
    assert interrupted(setup, "a[:] = (z + 1).sum(1)") == "[0.0]\n"


def test_exit_with_work_in_flight():
    result = run_python(
        """
        import threading
        out = mx.nd.zeros((2**24, 2**20), ctx, stype="row_sparse").tostype("default")
        unfinished = out.iter_chunks()
        next(unfinished)
        queued = mx.nd.ones(100_000, ctx)
        started = threading.Event()
        def read():
            while True:
                out[:1, :99999].asnumpy()
                started.set()
        threading.Thread(target=read, daemon=True).start()
        started.wait()
        """,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")


@host_only
def test_bits_do_not_depend_on_the_thread_count():
    values = np.random.default_rng(0).normal(size=(300, 2001))
    lazy = array(values)[::-1].astype("float16")
    before = mx.storage.num_threads()
    for count in (1, 5, before):
        mx.storage.set_num_threads(count)
        assert_same(lazy, values[::-1].astype("float16"))


@host_only
def test_the_thread_count_follows_affinity_and_the_environment():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(mx.storage.num_threads())
    """
    assert run_python(code, MXPOOL_NUM_THREADS="") == "1\n"
    assert run_python(code, MXPOOL_NUM_THREADS="3") == "3\n"
