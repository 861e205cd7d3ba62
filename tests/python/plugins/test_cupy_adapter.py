"""The GPUs' pools under CuPy."""

import sys

import pytest

import mxpool as mx
from frameworks import check, needs
from support import MiB, emulator_only, gpu_only, hardware_only, spare_budget


@gpu_only
def test_a_block_for_a_python_allocator_lives_as_long_as_its_object(ctx):
    with spare_budget(4 * MiB):
        block = mx._hooks.allocate_on_gpu("CuPy", 0, 3 * MiB, 0)
        assert mx.plugins.cupy.stats().in_use == 3 * MiB
        with pytest.raises(MemoryError) as refusal:
            mx._hooks.allocate_on_gpu("CuPy", 0, 3 * MiB, 0)
        assert "CuPy's" in refusal.value.args[0]
        del block
        assert mx.plugins.cupy.stats().in_use == 0


@emulator_only
@needs("cupy")
def test_cupy_gets_the_pools_blocks_and_a_refusal_that_can_be_pickled():
    pickled = check("""
        import ctypes, pickle, types
        plugins.cupy.install("8MiB")
        import cupy
        assert ctypes.CDLL("libmxpool.so").cuda_emulator_get(b"calls") == 0
        # CuPy cannot see the emulator, so it is told where it is.
        cupy.cuda.runtime.getDevice = lambda: 0
        cupy.cuda.get_current_stream = lambda: types.SimpleNamespace(ptr=0)
        values = cupy.empty(6 * MiB, "uint8")
        assert mx.storage.stats(mx.gpu(0)).in_use == plugins.cupy.stats().in_use == 6 * MiB
        print(pickle.dumps(error_of(lambda: cupy.empty(6 * MiB, "uint8"))))
        del values
        assert plugins.cupy.stats().in_use == 0
    """).stdout.strip()
    check(f"""
        import pickle, cupy
        error = pickle.loads({pickled})
        assert isinstance(error, cupy.cuda.memory.OutOfMemoryError)
        assert "budget" in str(error) and "CuPy's" in str(error), error
    """)


@hardware_only
@needs("cupy")
def test_arrays_on_two_streams_and_a_refusal():
    check("""
        plugins.cupy.install("256MiB")
        import cupy
        values = np.random.default_rng(0).integers(1000, size=MiB)
        for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)) * 3:
            with stream:
                assert (cupy.asarray(values).cumsum().get() == values.cumsum()).all()
        assert plugins.cupy.stats().num_allocs >= 12
        error = error_of(lambda: cupy.empty(1 << 30))
        assert isinstance(error, cupy.cuda.memory.OutOfMemoryError) and "budget" in str(error)
    """)


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(mx.MXNetError, match="CuPy is not installed"):
        mx.plugins.cupy.install()
