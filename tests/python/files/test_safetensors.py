"""nd.load of files that the safetensors library writes."""

import sys

import numpy as np
import pytest

import mxpool as mx
from support import host_only

save_file = pytest.importorskip("safetensors.numpy").save_file
pytestmark = host_only


@pytest.mark.parametrize("mmap", [True, False])
def test_every_dtype(tmp_path, mmap):
    names = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool")
    arrays = {
        name: (np.arange(15).reshape(3, 5) * i).astype(name) for i, name in enumerate(names, 1)
    }
    arrays |= {"scalar": np.array(2.5, "f4"), "empty": np.zeros((0, 3), "f4")}
    save_file(arrays, tmp_path / "a.safetensors", {"format": "np"})
    loaded = mx.nd.load(tmp_path / "a.safetensors", mmap)
    assert {name: (each.shape, each.asnumpy().tolist()) for name, each in loaded.items()} == {
        name: (each.shape, each.tolist()) for name, each in arrays.items()
    }


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_large_table_stays_in_its_file(tmp_path, dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    table = np.random.default_rng(0).normal(size=(4096, 64)).astype(dtype)
    save_file({"table": table, "odd": np.ones(3, "u1")}, tmp_path / "a.safetensors")
    before = mx.storage.stats(mx.cpu()).in_use
    loaded = mx.nd.load(tmp_path / "a.safetensors")["table"]
    assert mx.storage.stats(mx.cpu()).in_use - before < 65536
    assert loaded.dtype == np.float32
    np.testing.assert_array_equal(loaded.asnumpy(), table.astype("f4"))


def test_errors(tmp_path, monkeypatch):
    path = tmp_path / "a.safetensors"
    save_file({"z": np.ones(4, "c8")}, path)
    with pytest.raises(ValueError, match="'z' holds C64 values"):
        mx.nd.load(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="a.safetensors': it is truncated or damaged"):
        mx.nd.load(path)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(mx.MXNetError, match=r"pip install 'mxpool\[safetensors\]'"):
        mx.nd.load(path)
