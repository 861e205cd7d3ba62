"""The pools under the real PyTorch."""

import os
import subprocess

import pytest

import mxpool as mx
from frameworks import assert_same_as_stock, check, needs
from support import emulator_only, hardware_only, host_only

pytestmark = needs("torch")

WORKLOADS = ("training", "compile", "resize_and_zeros", "threads")


@host_only
@pytest.mark.parametrize("name", WORKLOADS)
def test_results_are_those_of_a_stock_run(name):
    assert_same_as_stock("torch", WORKLOADS, name)


@host_only
def test_frameworks_share_one_budget_and_refuse_in_their_own_way():
    check("""
        plugins.torch.install("64MiB")
        plugins.numpy.install()
        import torch
        array, tensor = np.ones(40 * MiB, "uint8"), torch.ones(10 * MiB, dtype=torch.uint8)
        before = mx.storage.stats().in_use
        error = error_of(lambda: torch.ones(20 * MiB, dtype=torch.uint8))
        # Older versions catch a refusal on the host, and throw it again as its base class.
        assert isinstance(error, torch.OutOfMemoryError) or torch.__version__ < "2.16"
        assert isinstance(error, RuntimeError)
        assert "DefaultCPUAllocator: can't allocate memory" in str(error)
        assert "40 MiB     an array or scratch of NumPy's" in str(error), error
        assert mx.storage.stats().in_use == before
        assert plugins.torch.stats().in_use == 10 * MiB
        if not torch.cuda.is_available():
            assert torch.cuda.memory_snapshot() == []  # which another allocator would refuse
        del array
        plugins.torch.install("40MiB")
        assert torch.ones(20 * MiB, dtype=torch.uint8).min() == 1
    """)


@host_only
def test_a_late_call_and_an_unknown_version_say_what_to_do(tmp_path):
    (tmp_path / "torch").mkdir()
    for name in ("__init__.py", "version.py"):
        (tmp_path / "torch" / name).write_text("__version__ = '3.0.0'")
    check(f"""
        sys.path.insert(0, {str(tmp_path)!r})
        assert "PyTorch 3.0.0, " in str(error := error_of(plugins.torch.install))
        assert isinstance(error, mx.MXNetError) and "pip install 'torch>=" in str(error)
        del sys.path[0]
        import torch
        assert "before the first `import torch`" in str(error_of(plugins.torch.install))
    """)


@host_only
def test_a_hook_that_does_not_take_fails_the_import():
    check("""
        import ctypes
        real = ctypes.CDLL
        ctypes.CDLL = lambda name, mode: real(name, mode & ~os.RTLD_GLOBAL)
        plugins.torch.install()
        ctypes.CDLL = real
        assert "did not land in the pool" in str(error_of(lambda: __import__("torch")))
    """)


@emulator_only
def test_the_cuda_callbacks_reach_the_gpus_pool():
    check("""
        import ctypes
        library = ctypes.CDLL(mx._adapters.framework.library_path("torch"))
        library.mxpool_torch_allocate.restype = pointer = ctypes.c_void_p
        block = pointer(library.mxpool_torch_allocate(ctypes.c_size_t(3 * MiB), 0, None))
        assert mx.storage.stats(mx.gpu(0)).in_use == plugins.torch.stats().in_use == 3 * MiB
        library.mxpool_torch_record_stream(block, pointer(1))
        library.mxpool_torch_free(block, ctypes.c_size_t(3 * MiB), 0, None)
        library.mxpool_torch_empty_cache()
        assert mx.storage.stats(mx.gpu(0)).committed == 0
    """)


@emulator_only
def test_a_free_on_a_stream_that_has_other_tensors_makes_no_driver_call():
    check("""
        import ctypes
        library = ctypes.CDLL(mx._adapters.framework.library_path("torch"))
        emulator = ctypes.CDLL("libmxpool.so")
        library.mxpool_torch_allocate.restype = pointer = ctypes.c_void_p
        emulator.cuda_emulator_new_stream.restype = pointer
        size = ctypes.c_size_t(MiB)
        for stream in (None, pointer(emulator.cuda_emulator_new_stream())):
            blocks = [pointer(library.mxpool_torch_allocate(size, 0, stream)) for _ in range(9)]
            calls = emulator.cuda_emulator_get(b"calls")
            for block in blocks[1:]:
                library.mxpool_torch_free(block, size, 0, stream)
            assert emulator.cuda_emulator_get(b"calls") == calls
        assert plugins.torch.stats().in_use == 2 * MiB
    """)


@host_only
@pytest.mark.skipif(not mx._hooks.has_cuda, reason="this build has no CUDA")
def test_the_import_takes_over_the_gpus_and_calls_no_driver(tmp_path):
    calls = ["cuInit", "cuDriverGetVersion", "cuGetProcAddress", "cuGetProcAddress_v2"]
    source = "".join(f"void {name}(void) {{ __builtin_trap(); }}" for name in calls)
    compiler = ["cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=source, text=True, check=True)
    code = """
        plugins.torch.install()
        import torch
        assert not torch.version.cuda or torch.cuda.get_allocator_backend() == "pluggable"
    """
    check(code, LD_LIBRARY_PATH=f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}")


CUDA_TRAINING = """
    import torch
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))
    optimizer, loader = torch.optim.Adam(net.cuda().parameters()), torch.cuda.Stream()
    for _ in range(20):
        with torch.cuda.stream(loader):
            batch = torch.randn(4096, 256).pin_memory().cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(loader)
        batch.record_stream(torch.cuda.current_stream())
        optimizer.zero_grad()
        net(batch).square().mean().backward()
        optimizer.step()
    print([each.sum().item() for each in net.parameters()])
"""


@hardware_only
def test_training_on_a_gpu_with_a_second_stream():
    afterwards = """
    assert mx.storage.stats(mx.gpu(0)).num_allocs > 100
    error = error_of(lambda: torch.empty(1 << 30, device="cuda"))
    assert isinstance(error, torch.OutOfMemoryError) and "gpu(0)" in str(error)
    """
    pooled = check("\n    plugins.torch.install('1GiB')" + CUDA_TRAINING + afterwards)
    assert pooled.stdout == check(CUDA_TRAINING).stdout
