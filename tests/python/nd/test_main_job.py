import numpy as np
import pytest

import mxpool as mx
from support import (
    CONTEXT,
    EMULATED,
    PAGE,
    ROOT,
    WIDTH,
    MiB,
    assert_same,
    huge_lookup,
    huge_value,
    run_python,
    spare_budget,
)


def test_ten_values_of_a_huge_output_inside_256_mib(ctx):
    mx.storage.set_budget(ctx, "256MiB")
    ctx.empty_cache()
    mx.storage.reset_peak(ctx)
    before = mx.storage.stats(ctx).committed
    rows = np.random.default_rng(0).random((16, WIDTH), np.float32)
    row_ids = np.arange(16) * 6000
    ids = row_ids[np.arange(1000) % 16]
    weight = mx.nd.sparse.row_sparse_array((rows, row_ids), shape=(100_000, WIDTH), ctx=ctx)
    out = mx.nd.contrib.SparseEmbedding(
        mx.nd.array(ids, ctx=ctx), weight, input_dim=100_000, output_dim=WIDTH
    )
    values = out[1][:10].as_in_context(mx.cpu())
    assert (out.shape, values.context) == ((1000, WIDTH), mx.cpu())
    assert_same(values, rows[1, :10])
    assert mx.storage.stats(ctx).peak_committed - before <= rows.nbytes + 3 * PAGE + MiB


@pytest.mark.parametrize("offset", [2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + WIDTH])
def test_elements_past_32_bits(offset):
    out = huge_lookup(2000)
    row, column = divmod(offset, WIDTH)
    assert out[row, column].asscalar() == huge_value(row, column)
    assert out.reshape(-1)[offset].asscalar() == huge_value(row, column)
    flat = np.arange(offset - WIDTH - 2, offset + 2 * WIDTH, 599_999)
    expected = huge_value(*np.divmod(flat, WIDTH))
    assert expected.any()
    assert_same(out.reshape(-1)[flat[0] : flat[-1] + 1 : 599_999], expected)
    assert_same(out.reshape(-1)[flat], expected)


def test_stored_elements_past_32_bits():
    stored = mx.nd.empty((4100, 2**20), dtype="uint8")
    stored[[2048, 4099], -3:] = [[1, 2, 3], [4, 5, 6]]
    assert_same(stored.take(mx.nd.array([4099, 2048]))[:, -2:], np.uint8([[5, 6], [2, 3]]))
    assert stored.reshape(-1)[4100 * 2**20 - 1].asscalar() == 6
    del stored
    mx.current_context().empty_cache()


def test_streaming_under_a_budget_smaller_than_one_row(ctx):
    out = huge_lookup()[: 4 if EMULATED else 40]
    total = 0
    with spare_budget(2 * MiB), spare_budget(MiB, mx.cpu()):
        mx.storage.reset_peak(ctx)
        for (rows, columns), block in out.iter_chunks():
            assert block.nbytes < WIDTH * 4
            assert_same(block[0], huge_value(rows.start, np.arange(columns.start, columns.stop)))
            total += block.size
        assert mx.storage.stats(ctx).peak_committed <= mx.storage.stats(ctx).budget
    assert total == out.size


def test_looking_at_a_huge_output_takes_no_memory(ctx):
    out = huge_lookup()
    mx.storage.reset_peak(ctx)
    before = mx.storage.stats(ctx).in_use
    out.wait_to_read()
    mx.nd.waitall()
    assert out.as_in_context(ctx) is out
    assert repr(out).endswith(f"2.997131e+06]]\n<NDArray 1000x2997129 @{ctx}>")
    assert_same(out.astype("int64").reshape(500, 2, -1)[1, 1, 5:8], [8, 9, 10])
    assert mx.storage.stats(ctx).peak_in_use - before < 65536


def test_the_demo_on_a_smaller_scale():
    """./run demo and gpu-check run it whole."""
    output = run_python(f"""
        import sys
        sys.path.insert(0, {str(ROOT / "examples")!r})
        import demo
        demo.WIDTH, demo.BATCH, demo.CLASSES, demo.USERS = 100_003, 20, 2000, 32
        sys.argv[1:] = [ctx.device_type]
        demo.main()
    """)
    assert output.startswith(f"Running on {CONTEXT}.\n")
    assert "That equals NumPy's values." in output
    assert "step 8" in output
