"""One step past each limit of docs/limits.md."""

import json
import os
import struct

import pytest

import mxpool as mx
from support import huge_lookup

nd, sym = mx.nd, mx.sym


def chain(start, length):
    for _ in range(length):
        start = start.exp()
    return start


def nodes(count):
    return json.dumps(
        {"nodes": [{"op": "null", "name": "x", "inputs": []}] * count, "heads": [[0, 0]]}
    )


def wide_splits(count):
    return sym.Group([sym.var("x").split(100_000)[0] for _ in range(count)]).tojson()


CALLS = [
    (lambda: nd.ones((1,) * 16).expand_dims(0), "at most 16 axes"),
    (lambda: nd.ones((1,) * 9).take(nd.zeros((1,) * 9)), "at most 16 axes"),
    (lambda: nd.ones(1).broadcast_to(2**58 + 1), r"2\^58"),
    (lambda: chain(huge_lookup(100_000), 256), "at most 256 operators"),
    (lambda: chain(sym.var("x"), 10_000), "limit of 10000"),
    (lambda: sym.load_json(nodes(100_001)), "limit is 100000"),
    (lambda: sym.load_json("{" + " " * 2**26), "limit for a graph is 67108864"),
    (lambda: nd.save(os.devnull, [nd.ones(1)] * 1_000_001), "limit for one file is 1000000"),
    (lambda: sym.load_json('{"nodes":' + "[" * 32), "limit of 32"),
    (lambda: sym.var("x").split(100_001), "from 1 to 100000"),
    (lambda: sym.load_json(wide_splits(11)), "more outputs than the limit of 1000000"),
    (lambda: mx.storage.set_num_threads(1025), "from 1 to 1024"),
]


@pytest.mark.parametrize(("call", "message"), CALLS)
def test_calls(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()


def csv(path):
    mx.io.CSVIter(path, (1,), 1)


def libsvm(path):
    mx.io.LibSVMIter(path, (1,), 1)


# Each file goes on for a terabyte, so reading to its end would never finish.
FILES = {
    "arrays": (nd.load, lambda: struct.pack("<3Q", 0x112, 0, 1_000_001), "limit of 1000000"),
    "graph": (sym.load, lambda: b"{", "limit for a graph"),
    "csv line": (csv, lambda: b"1" * (2**24 + 1), "line 1: .*limit of 16777216"),
    "quoted cell": (csv, lambda: b'1\n"' + b"a\n" * 2**24, "line 2: .*quot"),
    "libsvm line": (libsvm, lambda: b"1" * 2**25, "line 1: .*limit of 16777216"),
    "trace line": (mx.storage.smallest_budget, lambda: b"x" * 2**25, "limit of 16777216"),
    "csv titles": (csv, lambda: b"title\n" * 21 + b"1\n" * 2**20, "line 1: .*first 20"),
    "libsvm titles": (libsvm, lambda: b"title\n" * 21 + b"1\n" * 2**20, "line 21: "),
}


@pytest.mark.parametrize("case", FILES)
def test_files(tmp_path, case):
    read, start, message = FILES[case]
    with open(tmp_path / "file", "wb") as file:
        file.write(start())
        file.truncate(2**40)
    with pytest.raises(mx.MXNetError, match=message):
        read(tmp_path / "file")
    (tmp_path / "file").unlink()


def test_what_is_just_within_them(tmp_path):
    assert nd.ones((1,) * 16).sum(axis=3).ndim == 15
    assert nd.ones(1).broadcast_to(2**58)[-1].asscalar() == 1
    assert sym.load_json(nodes(100_000)).name == "x"
    (tmp_path / "file").write_text("title\n" * 20 + " " * (2**24 - 1) + "7\n")
    assert next(mx.io.CSVIter(tmp_path / "file", (1,), 1)).data[0].asscalar() == 7
