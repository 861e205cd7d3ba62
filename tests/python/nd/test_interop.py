import ctypes
import weakref

import numpy as np
import pytest

import mxpool as mx
from support import (
    DTYPES,
    EMULATED,
    ON_GPU,
    array,
    assert_same,
    hardware_only,
    host_only,
    huge_lookup,
)


def test_borrowed_memory_is_shared_kept_alive_and_outside_the_budget():
    before = mx.storage.stats(mx.cpu()).in_use
    values = np.zeros(1000, "int32")
    earlier_view = values[:]
    a = mx.nd.from_numpy(values)
    a[1] = 5
    earlier_view[2] = 6
    assert values[1] == 5
    assert mx.storage.stats(mx.cpu()).in_use == before
    alive = weakref.ref(values)
    del values, earlier_view
    assert_same(a[:3], np.int32([0, 5, 6]))
    del a
    assert alive() is None


@pytest.mark.parametrize("zero_copy", [True, False])
def test_a_source_becomes_read_only_if_it_is_borrowed(zero_copy):
    values = np.zeros(3, "float32")
    mx.nd.from_numpy(values, zero_copy)
    assert values.flags.writeable != zero_copy


def test_only_borrowed_weights_are_read_late():
    table, ids = np.ones((3, 50_000), "float32"), np.int64([0, 1])
    writable_table, writable_ids = table[:], ids[:]
    weight = mx.nd.from_numpy(table)
    out = mx.nd.Embedding(mx.nd.from_numpy(ids), weight, 3, 50_000)
    others = [weight[:, ::2], weight.astype("float64"), weight.materialize(), weight[[0, 1]]]
    writable_ids[:] = 2
    writable_table[:2] = 7
    assert out[1, 0].asscalar() == 7
    assert [other[1, 0].asscalar() for other in others] == [1, 1, 1, 1]


def test_read_only_memory_is_copied_on_write():
    values = np.frombuffer(bytes(16), "float32")
    a = mx.nd.from_numpy(values)
    a[0] = 1
    assert (a[0].asscalar(), values[0]) == (1, 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_round_trip_shares_memory(dtype, ctx):
    a = mx.nd.zeros((3, 2), dtype=dtype)
    for exported in (a[1:], a[1:].to_dlpack_for_write()):
        a[:] = 0
        shared = mx.nd.from_dlpack(exported)
        shared[0, 1] = 1
        assert shared.context == ctx
        assert_same(a, np.array([[0, 0], [0, 1], [0, 0]], dtype))


def flags_of(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )(capsule, b"dltensor_versioned")
    flags = ctypes.c_uint64.from_address(pointer + 24).value
    return {name for bit, name in [(1, "read-only"), (2, "copied")] if flags & bit}


@pytest.fixture(params=["mapped", "borrowed"])
def read_only(request, tmp_path):
    np.save(tmp_path / "ones.npy", np.ones(40_000, "float32"))
    if request.param == "mapped":
        return mx.nd.load(tmp_path / "ones.npy")[0]
    return mx.nd.from_numpy(np.load(tmp_path / "ones.npy", mmap_mode="r"))


def test_read_only_memory_is_lent_as_a_copy(read_only):
    mx.nd.from_dlpack(read_only.to_dlpack_for_read())[0] = 3
    assert read_only[0].asscalar() == 1
    assert flags_of(read_only.__dlpack__(max_version=(1, 0))) == {"read-only", "copied"}
    assert flags_of(read_only.__dlpack__(max_version=(1, 2), copy=True)) == {"copied"}


def test_read_only_memory_is_shared_only_with_its_flag(read_only):
    assert flags_of(read_only.__dlpack__(max_version=(1, 0), copy=False)) == {"read-only"}
    with pytest.raises(BufferError, match="read-only"):
        read_only.__dlpack__(copy=False)


def test_a_read_only_array_sees_writes_to_its_writable_capsule(tmp_path):
    np.save(tmp_path / "ones.npy", np.ones(40_000, "float32"))
    (read_only,) = mx.nd.load(tmp_path / "ones.npy")
    mx.nd.from_dlpack(read_only.to_dlpack_for_write())[0] = 3
    assert (read_only[0].asscalar(), np.load(tmp_path / "ones.npy")[0]) == (3, 1)


def test_the_flags_say_whether_it_is_a_copy():
    stored, part = mx.nd.ones(3), huge_lookup()[1, :3]
    assert flags_of(stored.__dlpack__(max_version=(1, 0))) == set()
    assert flags_of(stored.__dlpack__(max_version=(1, 0), copy=True)) == {"copied"}
    assert flags_of(part.__dlpack__(max_version=(1, 0))) == {"copied"}
    moved = stored.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert flags_of(moved) == ({"copied"} if ON_GPU else set())
    with pytest.raises(BufferError, match="materialize"):
        part.__dlpack__(copy=False)


def test_streams_are_those_of_the_specification():
    for stream in (0, -2) if ON_GPU else (0, 1, -1):
        with pytest.raises(ValueError, match=f"stream={stream}"):
            mx.nd.ones(2).__dlpack__(stream=stream)
    for stream in (None, -1, 1, 2) if ON_GPU else (None,):
        assert_same(mx.nd.from_dlpack(mx.nd.ones(2).__dlpack__(stream=stream)), np.float32([1, 1]))


def test_a_capsule_is_used_once():
    capsule = mx.nd.to_dlpack_for_read(mx.nd.ones(2))
    mx.nd.from_dlpack(capsule)
    with pytest.raises(mx.MXNetError, match="used already"):
        mx.nd.from_dlpack(capsule)


def test_an_export_does_not_reach_earlier_results():
    a = mx.nd.zeros(100_000)
    earlier = a[::2]
    mx.nd.from_dlpack(a)[:] = 1
    assert (a[0].asscalar(), earlier[0].asscalar()) == (1, 0)


def test_exporting_a_slice_computes_only_the_slice():
    assert_same(mx.nd.from_dlpack(huge_lookup()[1, :3]), np.float32([1, 2, 3]))


@host_only
def test_numpy_both_ways():
    a = mx.nd.arange(4)
    view = np.from_dlpack(a)
    a[0] = 9
    del a
    assert_same(view, np.float32([9, 1, 2, 3]))
    assert_same(mx.nd.from_dlpack(np.int8([1, 2])), np.int8([1, 2]))
    assert_same(np.asarray(mx.nd.ones(2), "int64"), np.int64([1, 1]))


@pytest.mark.skipif(EMULATED, reason="PyTorch cannot see the emulator")
def test_pytorch_both_ways():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0, device="cuda" if ON_GPU else "cpu").reshape(3, 2)
    rows = mx.nd.from_dlpack(tensor).take(array([2, 0]))
    assert torch.equal(torch.from_dlpack(rows), tensor[[2, 0]])


@hardware_only
@pytest.mark.parametrize("owner", ["torch", "mxpool"])
def test_shared_memory_is_used_after_pytorchs_queued_work(owner):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    if owner == "torch":
        tensor = torch.ones(4, device="cuda")
        shared = mx.nd.from_dlpack(tensor)
    else:
        shared = mx.nd.ones(4)
        tensor = torch.from_dlpack(shared)
    table, ballast = mx.nd.arange(100), torch.ones(1 << 26, device="cuda")

    def double_late():
        for _ in range(200):
            ballast.sin_()
        tensor.mul_(2)

    # The first round loads PyTorch's kernels, which may wait for the whole device.
    for _ in range(2):
        double_late()
        shared[:] = 1
        assert tensor.tolist() == [1] * 4
        double_late()
        assert shared.asnumpy().tolist() == [2] * 4
        double_late()
        assert table.take(shared).asnumpy().tolist() == [4] * 4
        double_late()
        assert shared.sum().asscalar() == 32
