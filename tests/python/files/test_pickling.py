import os
import pickle

import numpy as np
import pytest

import mxpool as mx
from support import TESTS, WIDTH, assert_same, host_only, huge_lookup, huge_value, normal

nd = mx.nd
# Written by pickle.dumps(every_kind(), 4) on the host. Later releases must go on reading it.
FORMAT_1 = TESTS / "format_1.pickle"


def every_kind():
    """Each kind of expression, too large to be computed at the call."""
    small = nd.array(np.arange(12).reshape(3, 4) % 5 - 2)
    wide = nd.arange(1).broadcast_to((6000,)).reshape(1500, 4) + small[:1]
    ids = nd.arange(1).broadcast_to((700,)) + 2
    product = nd.FullyConnected(small, wide, wide[:, 0], 1500)
    return {
        "stored": small,
        "row_sparse": small.tostype("row_sparse"),
        "csr": small.tostype("csr"),
        "lookup": nd.Embedding(ids, nd.concat(small, small).tostype("row_sparse"), 3, 8),
        "product": product,
        "csr product": nd.dot(small.tostype("csr"), wide, transpose_b=True),
        "joined": nd.concat(product[:, ::-1].T, wide, dim=1).astype("int32"),
        "reduced": nd.stack(wide, -wide, 2 - wide).max(axis=0),
        "softmax": (product * 0).reshape(-1, 4).softmax(),
    }


def assert_same_arrays(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].stype, actual[name].context) == (array.stype, array.context)
        assert_same(actual[name], array)


def test_round_trip():
    arrays = every_kind()
    pickled = pickle.dumps(arrays)
    assert_same_arrays(pickle.loads(pickled), arrays)
    assert b"numpy" not in pickled  # whose own pickles do not open in its older releases


@host_only
def test_the_first_format_still_opens():
    assert_same_arrays(pickle.loads(FORMAT_1.read_bytes()), every_kind())


def test_a_huge_result_stays_lazy():
    pickled = pickle.dumps(huge_lookup())
    assert len(pickled) < 2 * 4 * WIDTH + 20_000
    assert pickle.loads(pickled)[999, -1].asscalar() == huge_value(999, WIDTH - 1)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_mapped_weights_travel_by_reference(tmp_path, stype):
    table = normal(0, 5000, 16)
    nd.save(tmp_path / "a", nd.array(table).tostype(stype))
    scores = nd.dot(nd.array(np.eye(16)), nd.load(tmp_path / "a")[0], transpose_b=True)
    pickled = pickle.dumps(scores)
    assert len(pickled) < table.nbytes / 5
    assert_same(pickle.loads(pickled), table.T)

    before = os.stat(tmp_path / "a")
    nd.save(tmp_path / "a", nd.array(table + 1).tostype(stype))
    os.utime(tmp_path / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ValueError, match="a' is not the file that was read before"):
        pickle.loads(pickled)


def test_symbols_and_contexts():
    symbol = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=2, name="fc")
    copy, context = pickle.loads(pickle.dumps((symbol, mx.gpu(3))))
    assert (copy.list_arguments(), context) == (["x", "fc_weight", "fc_bias"], mx.gpu(3))
