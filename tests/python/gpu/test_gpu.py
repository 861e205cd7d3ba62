import ctypes
import re

import numpy as np
import pytest

import mxpool as mx
from support import (
    EMULATED,
    MiB,
    array,
    assert_same,
    emulator_counts,
    emulator_only,
    gpu_only,
    huge_lookup,
    normal,
    run_python,
    spare_budget,
)

pytestmark = gpu_only


def traffic(read):
    """The result, and the bytes that went to the device and to the host."""
    before = mx.storage.stats()
    result = read()
    after = mx.storage.stats()
    sent = after.bytes_to_device - before.bytes_to_device
    return result, sent, after.bytes_to_host - before.bytes_to_host


def test_ten_values_move_forty_bytes(ctx):
    out = huge_lookup()
    mx.storage.reset_peak(ctx)
    values, sent, received = traffic(lambda: out[1][:10].as_in_context(mx.cpu()))
    assert_same(values, np.arange(1, 11, dtype="float32"))
    assert (sent, received) == (0, 40)
    stats = mx.storage.stats(ctx)
    assert stats.peak_in_use - stats.in_use == 256


def test_a_strided_slice_moves_only_what_was_asked():
    values = np.arange(10**6, dtype="float32").reshape(1000, 1000)
    stored = array(values)
    for key in (np.s_[::100, 7], np.s_[::2, ::-3]):
        result, sent, received = traffic(stored[key].asnumpy)
        assert_same(result, values[key])
        assert (sent, received) == (0, values[key].nbytes)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_host_table_larger_than_the_budget_sends_each_needed_row_once(ctx, stype):
    table = np.arange(4000 * 2000, dtype="float32").reshape(4000, 2000)
    table[9] = 0
    weight = array(table, mx.cpu()).tostype(stype)
    ids = np.tile([3999, 9, 5], 100)
    with spare_budget(4 * MiB):
        out = mx.nd.Embedding(array(ids), weight, 4000, 2000)
        result, sent, _ = traffic(out[:, 100:200].asnumpy)
        assert_same(out, table[ids])
    assert out.context == ctx
    assert_same(result, table[ids, 100:200])
    assert sent == (3 if stype == "default" else 2) * 100 * 4 + ids.size * 8


def test_absent_rows_of_a_sliced_and_converted_table_do_not_travel():
    rows = mx.nd.sparse.row_sparse_array((np.ones((1, 50)), [8]), shape=(1000, 50), ctx=mx.cpu())
    out = rows.tostype("default")[::2, :40].astype("float32").take(mx.nd.arange(500))
    result, sent, _ = traffic(out.asnumpy)
    assert (np.flatnonzero(result.any(axis=1)).tolist(), sent) == ([4], 500 * 8 + 40 * 4)


def cost_of_a_lookup(table, ids, mode="raise"):
    """Launches and host waits at the call, which leaves the rows themselves for later."""
    with emulator_counts("launches", "host_waits") as counts:
        rows = table.take(ids, mode=mode)
    assert_same(rows, table.asnumpy()[ids.asnumpy().astype(int)])
    return counts["launches"], counts["host_waits"]


@emulator_only
@pytest.mark.parametrize("mode", ["raise", "clip"])
@pytest.mark.parametrize(("dtype", "passes"), [("int64", 0), ("int32", 1), ("float32", 1)])
def test_a_lookup_of_ids_from_the_host_does_not_wait(dtype, passes, mode):
    table, ids = array(normal(0, 50, 64)), mx.nd.array(np.arange(400) % 50, dtype=dtype)
    assert cost_of_a_lookup(table, ids, mode) == (passes, 0)
    assert cost_of_a_lookup(table, ids[100:], mode) == (1, 0)


@emulator_only
def test_ids_that_the_gpu_made_are_checked_once():
    table, ids = array(normal(0, 400, 64)), mx.nd.arange(400, dtype="int64")
    assert cost_of_a_lookup(table, ids, "clip") == (1, 0)
    assert cost_of_a_lookup(table, ids) == (1, 1)
    assert cost_of_a_lookup(table, ids) == (0, 0)
    with pytest.raises(IndexError, match="id 399 at position 399"):
        table[:399].take(ids, mode="raise")


@pytest.mark.parametrize(
    "write",
    [
        "ids[5] = 50",
        "ids[::2] = 50",
        "ids[4:6][1] = -1",
        "ids += 1",
        "ids[:] = ids * 2",
        "mx.nd.negative(ids, out=ids)",
        "array(np.full(ids.shape, 50), mx.cpu()).copyto(ids)",
        "mx.nd.from_dlpack(ids)[5] = 50",
    ],
)
@pytest.mark.parametrize("is_held", [False, True])
def test_ids_are_checked_again_after_any_write(write, is_held):
    values, picks = normal(0, 50, 64), np.arange(5000) % 50
    table, ids = array(values), array(picks)
    rows = table.take(ids, mode="raise") if is_held else None
    exec(write)
    with pytest.raises(IndexError, match="out of bounds"):
        table.take(ids, mode="raise")
    if is_held:
        assert_same(rows, values[picks])


@pytest.mark.parametrize("write", ["mx.nd.sparse.sgd_update(w, g, lr=1, out=w)", "w -= g"])
def test_a_sparse_arrays_values_are_checked_again_after_an_update(write):
    table = mx.nd.ones((10, 2))
    w = mx.nd.sparse.row_sparse_array((np.ones((40, 3), "f"), np.arange(40)), shape=(50, 3))
    g = mx.nd.sparse.row_sparse_array((np.full((1, 3), -100, "f"), [2]), shape=(50, 3))
    table.take(w.data, mode="raise").asnumpy()
    exec(write, {"mx": mx, "w": w, "g": g})
    with pytest.raises(IndexError, match="id 101"):
        table.take(w.data, mode="raise")


@pytest.mark.parametrize(
    ("ids", "dtype", "rows"),
    [
        ([0, 200], "int8", 300),
        ([0, 2051], "float16", 2052),
        ([3, -1], "int64", 9),
        ([9], "int64", 9),
    ],
)
def test_ids_that_leave_the_range_on_their_way_to_the_gpu_raise(ctx, ids, dtype, rows):
    sent = mx.nd.array(array(ids, mx.cpu()), ctx, dtype)
    with pytest.raises(IndexError, match="out of bounds"):
        mx.nd.ones((rows, 2)).take(sent, mode="raise")


def went_through_slots(work):
    """The result, and whether the host's pool held an upload's slot of 8 MiB meanwhile."""
    mx.storage.reset_peak(mx.cpu())
    before = mx.storage.stats(mx.cpu()).in_use
    result = work()
    return result, mx.storage.stats(mx.cpu()).peak_in_use - before >= 8 * MiB


@pytest.mark.parametrize("home", [mx.cpu(), mx.cpu_pinned()], ids=str)
def test_large_uploads_of_every_kind_arrive(ctx, home):
    values = normal(1, 1100, 5001)
    stored, target = array(values, home), mx.nd.zeros(values.shape)
    ids = np.arange(1100)[::-3]
    for upload, expected in [
        (lambda: array(values), values),
        (lambda: stored[1:].as_in_context(ctx), values[1:]),
        (lambda: stored[::-1, 1::2].as_in_context(ctx), values[::-1, 1::2]),
        (lambda: stored.astype("float16").as_in_context(ctx), values.astype("float16")),
        (lambda: stored.copyto(target), values),
        (lambda: stored.take(array(ids)).materialize(), values[ids]),
    ]:
        result, overlapped = went_through_slots(upload)
        assert overlapped
        assert_same(result, expected)


@pytest.mark.parametrize("home", [mx.cpu(), mx.cpu_pinned()], ids=str)
def test_scores_over_a_host_table_send_it_once(home):
    users, items = normal(1, 2, 64), normal(2, 20_000, 64)
    table = array(items, home)
    on_host = mx.nd.dot(array(users, home), table, transpose_b=True)
    scores = mx.nd.dot(array(users), table, transpose_b=True)
    (best, sent, _), overlapped = went_through_slots(
        lambda: traffic(lambda: scores.topk(k=5).asnumpy())
    )
    assert overlapped
    assert items.nbytes <= sent < 1.01 * items.nbytes
    assert_same(best, on_host.topk(k=5))
    assert_same(scores, on_host)


def test_a_strided_assignment_to_the_host_goes_tile_by_tile():
    target, values = mx.nd.zeros((2, 1_000_001), mx.cpu()), huge_lookup()[:2, :1_000_000]
    with spare_budget(MiB, mx.cpu()):
        target[:, 1:] = values
    assert_same(target[1], np.arange(1_000_001, dtype="float32"))


@emulator_only
@pytest.mark.parametrize("key", [np.s_[:3], np.s_[::2]])
def test_no_read_of_shared_memory_is_left_queued(key):
    queued = ctypes.CDLL("libmxpool.so").cuda_emulator_get
    target, shared = mx.nd.zeros(6), mx.nd.from_dlpack(mx.nd.ones(3))
    target[key] = shared
    assert queued(b"queued") == 0


@pytest.mark.skipif(mx.context.num_gpus() < 2, reason="needs two GPUs")
def test_two_gpus():
    values = np.arange(600_000, dtype="float32").reshape(600, 1000)
    first = array(values)
    second = first[::-1].as_in_context(mx.gpu(1))
    assert second.context == mx.gpu(1)
    assert_same(second.take(mx.nd.array([0], mx.cpu())), values[-1:])
    first[:, ::2] = second[:, :500]
    assert_same(first[:, ::2], values[::-1, :500])
    with pytest.raises(mx.MXNetError, match=r"gpu\(1\) and gpu\(0\)"):
        second.take(mx.nd.array([0]))


def test_after_fork_the_host_works_and_the_gpu_raises():
    output = run_python("""
        import os
        a = mx.nd.ones(5, ctx)
        a.asnumpy()
        if os.fork() == 0:
            try:
                a.asnumpy()
            except mx.MXNetError as error:
                del a
                one = mx.nd.ones(1).asscalar()
                print("spawn" in str(error), mx.context.num_gpus(), one, flush=True)
            os._exit(0)
        os.wait()
        print(a[0].asscalar())
    """)
    assert output == "True 0 1.0\n1.0\n"


def test_work_on_the_host_leaves_the_gpu_to_forked_children():
    output = run_python("""
        import os
        a = mx.nd.ones((300, 300))
        list(mx.nd.dot(a, a).iter_chunks())
        a.wait_to_read()
        mx.nd.waitall()
        mx.nd.from_dlpack(a).topk().asnumpy()
        mx.storage.report(mx.cpu())
        mx.cpu().empty_cache()
        if os.fork() == 0:
            print(mx.nd.ones(1, ctx).asscalar(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output == "1.0\n"


@pytest.mark.skipif(EMULATED, reason="calls the real driver")
def test_a_thread_keeps_its_context_or_its_lack_of_one():
    output = run_python("""
        import ctypes
        driver = ctypes.CDLL("libcuda.so.1")
        def context_after_work():
            assert mx.nd.arange(100_000, ctx=ctx).topk().asscalar() == 99_999
            current = ctypes.c_void_p()
            assert driver.cuCtxGetCurrent(ctypes.byref(current)) == 0
            return current.value
        print(context_after_work())
        created = ctypes.c_void_p()
        assert driver.cuCtxCreate_v2(ctypes.byref(created), 0, 0) == 0
        print(context_after_work() == created.value)
    """)
    assert output == "None\nTrue\n"


def test_the_reserve_is_honoured():
    code = "print(mx.storage.stats(ctx).budget, *mx.context.gpu_memory_info(0))"
    budget, free, total = map(int, run_python(code, MXNET_GPU_MEM_POOL_RESERVE="40").split())
    # On a real GPU, the tests that run beside this one take memory between the two readings.
    assert budget == pytest.approx(free - 0.4 * total, abs=(0.002 if EMULATED else 0.1) * total)
    failed = run_python(code, check=False, MXNET_GPU_MEM_POOL_RESERVE="half")
    assert "MXNET_GPU_MEM_POOL_RESERVE is 'half'" in failed.stderr


@emulator_only
@pytest.mark.parametrize("budget", ["", "8GiB"])
def test_memory_that_another_process_holds_is_named(budget):
    output = run_python(
        """
        small = mx.nd.ones(1000, ctx)
        try:
            mx.nd.empty(2**28, ctx)
        except mx.OutOfMemoryError as error:
            print(error)
        """,
        CUDA_EMULATOR=f"capacity={int(11.9 * 2**30)},outside={int(11.5 * 2**30)}",
        MXPOOL_GPU_BUDGET=budget,
    )
    assert re.search(r"11\.5\d? GiB is held outside this process", output)
    assert "nvidia-smi" in output


@emulator_only
def test_an_integrated_gpu_shares_the_hosts_memory():
    output = run_python(
        """
        free = mx.context.gpu_memory_info(0)[0]
        print(mx.storage.stats(ctx).budget <= free)
        mx.storage.set_budget(mx.cpu(), "100%")
        mx.storage.set_budget(ctx, "100%")
        on_host = mx.nd.empty(free - mx.context.gpu_memory_info(0)[1] // 20, mx.cpu(), "uint8")
        size = mx.context.gpu_memory_info(0)[1] // 16
        try:
            mx.nd.empty(size, ctx, "uint8")
        except mx.OutOfMemoryError as error:
            print("machine" in str(error))
        del on_host
        print(mx.nd.empty(size, ctx, "uint8").size == size, mx.storage.stats(mx.cpu()).cached)
        """,
        CUDA_EMULATOR=f"integrated=1,capacity={2**50}",
    )
    assert output == "True\nTrue\nTrue 0\n"


@emulator_only
@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ("driver_version=0", "driver is missing"),
        ("driver_version=11080", "driver supports CUDA 11"),
        ("devices=0", "shows 0 GPUs"),
    ],
)
def test_a_machine_without_a_usable_gpu(machine, cause):
    code = "print(mx.context.num_gpus()); mx.nd.ones(1, ctx)"
    result = run_python(code, check=False, CUDA_EMULATOR=machine)
    assert result.stdout == "0\n"
    assert cause in result.stderr
