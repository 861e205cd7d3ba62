"""nd.load and nd.save."""

import gzip
import io
import os
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest

import mxpool as mx
from support import (
    DTYPES,
    WIDTH,
    MiB,
    array,
    assert_same,
    host_only,
    huge_lookup,
    normal,
    run_mxnet,
    run_python,
    spare_budget,
)

nd = mx.nd


def container(*records):
    return struct.pack("<3Q", 0x112, 0, len(records)) + b"".join(records) + bytes(8)


def shape_bytes(*dims):
    return struct.pack(f"<i{len(dims)}q", len(dims), *dims)


def record(values, code, device=1):
    return (
        struct.pack("<Ii", 0xF993FAC9, 0)
        + shape_bytes(*values.shape)
        + struct.pack("<3i", device, 3, code)
        + values.tobytes()
    )


def assortment():
    values = normal(0, 300, 70) * (normal(1, 300, 1) > 0)
    arrays = {dtype: array(np.arange(21).astype(dtype)) for dtype in DTYPES}
    large = {stype: array(values).tostype(stype) for stype in ("default", "row_sparse", "csr")}
    empty = {f"no {stype}": nd.zeros((3, 2), stype=stype) for stype in ("row_sparse", "csr")}
    return arrays | large | empty | {"lazy é": large["default"] * 2}


@pytest.mark.parametrize("mmap", [True, False])
def test_round_trip(tmp_path, mmap):
    saved = assortment() | {"scalar": array(np.float32(3)), "nothing": nd.zeros((0, 2))}
    nd.save(tmp_path / "a", saved)
    loaded = nd.load(tmp_path / "a", mmap)
    assert list(loaded) == list(saved)
    for name, expected in saved.items():
        assert (loaded[name].stype, loaded[name].context) == (expected.stype, mx.cpu())
        assert_same(loaded[name], expected)


def test_mxnet_reads_what_is_saved_and_saves_the_same_bytes(tmp_path):
    with mx.cpu():
        nd.save(tmp_path / "ours", assortment())
    run_mxnet(f"mx.nd.save('{tmp_path}/theirs', mx.nd.load('{tmp_path}/ours'))")
    assert (tmp_path / "theirs").read_bytes() == (tmp_path / "ours").read_bytes()


@pytest.mark.parametrize("size", [3, 40_000])
def test_dtypes_that_are_widened_and_arrays_from_a_gpu(tmp_path, size):
    cases = [
        ("i2", 8, -5, "i4"),
        ("u2", 9, 65535, "i4"),
        ("u4", 10, 2**32 - 1, "i8"),
        ("u8", 11, 2**62, "i8"),
    ]
    records = [
        record(np.full(size, value, dtype), code, device=2) for dtype, code, value, _ in cases
    ]
    (tmp_path / "a").write_bytes(
        container(record(np.ones(1, "u1"), 3), *records, record(np.full(size, 0xC020, "u2"), 12))
    )
    _, *loaded, bfloat = nd.load(tmp_path / "a")
    for actual, (_, _, value, wide) in zip(loaded, cases, strict=True):
        assert_same(actual, np.full(size, value, wide))
    assert_same(bfloat, np.full(size, -2.5, np.float32))


def test_misaligned_values_are_mapped_too(tmp_path):
    table = normal(0, 9000, 64)
    sparse = nd.sparse.row_sparse_array((table, 2 * np.arange(9000)))
    nd.save(tmp_path / "a", [array(np.uint8([1])), array(table), sparse])
    with spare_budget(MiB, mx.cpu()):
        _, dense, rows = nd.load(tmp_path / "a")
        assert_same(
            nd.dot(nd.array(np.eye(64)[:1], mx.cpu()), dense, transpose_b=True), table.T[:1]
        )
        assert_same(
            nd.Embedding(nd.array([2, 3], mx.cpu()), rows, 17999, 64),
            table[1:3] * np.float32([[1], [0]]),
        )


def test_a_10_gb_file_opens_without_being_read(tmp_path):
    start = (
        container()[:16]
        + struct.pack("<QIi", 1, 0xF993FAC9, 0)
        + shape_bytes(40_000_000, 64)
        + struct.pack("<3i", 1, 0, 0)
    )
    with open(tmp_path / "a", "wb") as file:
        file.write(start)
        file.seek(len(start) + 39_999_999 * 256)
        file.write(np.ones(64, np.float32).tobytes() + bytes(8))
    output = run_python(f"""
        (table,) = mx.nd.load('{tmp_path}/a')
        ids = mx.nd.array([5, 39_999_999], ctx)
        print(mx.nd.Embedding(ids, table, 40_000_000, 64).sum(1).asnumpy())
        print(int(open('/proc/self/status').read().split('RssFile:')[1].split()[0]) < 500_000)
    """)
    assert output == "[ 0. 64.]\nTrue\n"


def test_a_mapped_array_is_a_value_like_any_other(tmp_path):
    nd.save(tmp_path / "a", nd.ones((200, 200)))
    (first,), (second,) = nd.load(tmp_path / "a"), nd.load(tmp_path / "a")
    doubled = first * 2
    first[0] = 7
    nd.save(tmp_path / "a", second + 5)
    assert [
        each[0, 0].asscalar() for each in (first, second, doubled, nd.load(tmp_path / "a")[0])
    ] == [7, 1, 2, 6]


def test_a_lazy_array_is_streamed(tmp_path):
    out = huge_lookup(6)
    with spare_budget(8 * MiB):
        nd.save(tmp_path / "a", out)
    assert nd.load(tmp_path / "a")[0][5, -1].asscalar() == WIDTH


@host_only
@pytest.mark.parametrize("mishap", ["full disk", "kill"])
def test_the_old_file_survives(tmp_path, mishap):
    nd.save(tmp_path / "a", nd.ones(3))
    result = run_python(
        f"""
        import os, resource, signal, threading
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        if {mishap == "kill"}:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGKILL)).start()
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        slow = mx.nd.ones((1, 1)).broadcast_to((10**6, 10**5 if {mishap == "kill"} else 1)).sum(1)
        mx.nd.save('{tmp_path}/a', slow)
        """,
        check=False,
    )
    assert result.returncode == -9 if mishap == "kill" else "cannot write" in result.stderr
    assert_same(nd.load(tmp_path / "a")[0], np.ones(3, np.float32))
    assert os.listdir(tmp_path) == ["a"]


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            with archive.open(name, "w") as member:
                member.write(content) if isinstance(content, bytes) else np.save(member, content)
    return buffer.getvalue()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_zip_of_the_2_0_previews(tmp_path, compression):
    large = normal(0, 300, 200)
    dense = {
        "a.b": large,
        "columns": np.asfortranarray(large),
        "swapped": large.astype(">f4"),
        "one": np.int64(3),
    }
    sparse = {
        **{
            "r/format": np.array(b"row_sparse"),
            "r/shape": [3, 1],
            "r/data": np.float32([[5]]),
            "r/indices": [2],
        },
        **{
            "c/format": np.array("csr"),
            "c/shape": [1, 2],
            "c/data": np.float32([5]),
            "c/indices": [1],
            "c/indptr": [0, 1],
        },
    }
    (tmp_path / "a").write_bytes(
        zipped({f"{name}.npy": each for name, each in (dense | sparse).items()}, compression)
    )
    loaded = nd.load(tmp_path / "a")
    expected = dense | {
        "swapped": large,
        "r": np.float32([[0], [0], [5]]),
        "c": np.float32([[0, 5]]),
    }
    assert sorted(loaded) == sorted(expected)
    for name, values in expected.items():
        assert_same(loaded[name], values)


def tarred():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model_algo-1"))
    return buffer.getvalue()


def row_sparse_record(row):
    head = (
        struct.pack("<Ii", 0xF993FAC9, 1)
        + shape_bytes(1, 1)
        + shape_bytes(3, 1)
        + struct.pack("<4i", 1, 0, 0, 6)
    )
    return head + shape_bytes(1) + struct.pack("<fq", 1, row)


def test_a_stale_count_of_stored_rows(tmp_path):
    fresh = row_sparse_record(2)
    (tmp_path / "a").write_bytes(container(fresh[:8] + shape_bytes(0, 1) + fresh[28:]))
    assert_same(nd.load(tmp_path / "a")[0], np.float32([[0], [0], [1]]))


FAULTS = {
    "empty": b"",
    "'version https://git-lfs": b"version https://git-lfs.github.com/spec/v1\noid sha256:1\n",
    "PyTorch checkpoint, not": zipped({"archive/data.pkl": b"x"}),
    r"starts with '\\x80\\x02}q": pickle.dumps({"a": 1}, 2),
    r"starts with '\\x1f\\x8b": gzip.compress(b"x"),
    "starts with 'model_algo-1": tarred(),
    "symbol.json.*unpack": zipped({"symbol.json": b"{}"}),
    'starts with .{"nodes"': b'{"nodes": []}',
    "truncated or damaged": zipped({"a.npy": np.ones(99)})[:-30],
    "claims 1152921504606846976 arrays": struct.pack("<3Q", 0x112, 0, 2**60),
    "unknown version 0xf993facb": container(struct.pack("<I", 0xF993FACB)),
    "dtype 77": container(record(np.ones(1), 77)),
    "4398046511104 more are needed": container(
        record(np.ones(0), 0)[:8] + shape_bytes(2**40) + bytes(12)
    ),
    "too large": container(record(np.ones(0), 0)[:8] + shape_bytes(2**40, 2**40)),
    "17 axes": container(record(np.ones((1,) * 17), 1)),
    "id 3 .* out of bounds": container(row_sparse_record(3)),
    "does not fit in int64": container(record(np.uint64([2**63]), 11)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_an_error_names_the_file_and_the_cause(tmp_path, cause):
    (tmp_path / "m.params").write_bytes(FAULTS[cause])
    with pytest.raises(mx.MXNetError, match=rf"m\.params.*{cause}"):
        nd.load(tmp_path / "m.params")


def test_every_truncation_is_refused_before_anything_is_allocated(tmp_path):
    nd.save(
        tmp_path / "whole",
        {name: nd.ones((2, 2)).tostype(name) for name in ("default", "row_sparse", "csr")},
    )
    whole, allocations = (tmp_path / "whole").read_bytes(), mx.storage.stats(mx.cpu()).num_allocs
    for length in range(1, len(whole)):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            nd.load(tmp_path / "cut")
    assert mx.storage.stats(mx.cpu()).num_allocs == allocations


@pytest.mark.parametrize("name", ["arrays", "arrays_npshape"])
def test_files_that_mxnet_wrote(data, name):
    loaded, expected = (
        nd.load(data / f"mxnet_written/{name}.params"),
        dict(np.load(data / f"mxnet_written/{name}.npz")),
    )
    for key in [key for key in loaded if loaded[key].stype != "default"]:
        for part in ("data", "indices", "indptr"):
            if f"{key}_{part}" in expected:
                loaded[f"{key}_{part}"] = getattr(loaded[key], part)
    assert sorted(loaded) == sorted(expected)
    for key, values in expected.items():
        assert_same(
            loaded[key],
            (values.astype(np.uint32) << 16).view(np.float32) if "bfloat" in key else values,
        )


def test_a_list_that_mxnet_wrote(data):
    known = [each.tolist() for each in dict(np.load(data / "mxnet_written/arrays.npz")).values()]
    loaded = nd.load(data / "mxnet_written/arrays_list.params")
    assert [each.asnumpy().tolist() in known for each in loaded] == [True, True]


def test_other_peoples_files(data):
    legacy = nd.load(data / "public/mxnet/legacy_ndarray.v0")
    assert [each.asnumpy().tolist() for each in legacy] == [list(range(128))] * 6
    assert nd.load(data / "public/sockeye/model_2.3.x.params")["output_layer.weight"].ndim == 2
    zipped_params = data / "public/sockeye/model_2.4.x.params"
    with np.load(zipped_params) as expected:
        loaded = nd.load(zipped_params)
        assert sorted(loaded) == sorted(expected)
        for name, values in expected.items():
            assert_same(loaded[name], values)
