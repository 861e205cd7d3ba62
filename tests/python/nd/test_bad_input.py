"""Each mistake gets an MXNetError that names the value, and leaves the pool as it was."""

import numpy as np
import pytest

import mxpool as mx
from support import assert_same

CASES = [
    ("nd.zeros((2, -3))", ValueError, "-3"),
    ("nd.zeros((2, 2.5))", TypeError, "2.5"),
    ("nd.empty((2**40, 2**40))", ValueError, "1099511627776.*too large"),
    ("nd.empty(2**70)", ValueError, str(2**70)),
    ("nd.empty((1,) * 17)", ValueError, "16 axes.*17"),
    ("nd.empty(2**57)", MemoryError, str(2**59)),
    ("nd.zeros(2, dtype='complex64')", TypeError, "complex64"),
    ("nd.zeros(2, ctx='gpu')", TypeError, "'gpu'"),
    ("nd.zeros(2, stype='coo')", ValueError, "coo"),
    ("nd.zeros(2, ctx=mx.gpu(63))", RuntimeError, r"gpu\(63\)"),
    ("nd.array(['x'])", TypeError, "'x'"),
    ("nd.array([1, None])", TypeError, "object"),
    ("nd.array(np.uint64([2**63]))", ValueError, str(2**63)),
    ("nd.arange(0, 5, 0)", ValueError, "step of 0"),
    ("nd.arange(3, 1)", ValueError, "from 3 to 1"),
    ("nd.from_numpy(np.ones((2, 3)).T)", ValueError, "contiguous"),
    ("nd.from_numpy(np.ones(2, 'int16'))", TypeError, "int16"),
    ("nd.from_dlpack([1])", ValueError, "list"),
    ("mx.gpu(-1)", ValueError, "-1"),
    ("a[3]", IndexError, "index 3 .* axis 0 with size 3"),
    ("a[0, -5]", IndexError, "index -5 .* axis 1 with size 4"),
    ("a[[0, 7]]", IndexError, "index 7"),
    ("a[[0, np.nan]]", IndexError, "nan"),
    ("a[0, 0, 0]", IndexError, "3 indices"),
    ("a[..., ...]", IndexError, "ellipsis"),
    ("a[1.5]", IndexError, "1.5"),
    ("a['x']", IndexError, "'x'"),
    ("a[[True, False]]", IndexError, r"mask of shape \(2,\).*\(3, 4\)"),
    ("a[True]", IndexError, "cannot index with True"),
    ("a[[0, 1], [0, 1, 2]]", IndexError, r"\(2,\), \(3,\)"),
    ("a[2:1]", ValueError, "2, 1"),
    ("a[::0]", ValueError, "zero"),
    ("a.__setitem__(0, [1, 2])", ValueError, r"\(2,\) to \(4,\)"),
    ("a.reshape(5, -1)", ValueError, r"\(3, 4\) into \(5, -1\)"),
    ("a.reshape(2, 2)", ValueError, r"\(2, 2\)"),
    ("a.reshape(0, 0, 0)", ValueError, "more axes"),
    ("a.asscalar()", ValueError, r"\(3, 4\)"),
    ("bool(a)", ValueError, "ambiguous"),
    ("ids.astype('int32').__iadd__(ids)", TypeError, "float32.*int32 cannot hold.*astype"),
    ("(a > 0).__iadd__(a)", TypeError, "float32.*bool cannot hold"),
    ("a + ids", ValueError, r"\(3, 4\) and \(2,\)"),
    ("nd.maximum(a, [1])", TypeError, "list"),
    ("nd.exp([1])", TypeError, "list"),
    ("nd.exp()", ValueError, "exp.*data"),
    ("nd.concat()", ValueError, "at least one"),
    ("nd.sum(a, axes=1)", ValueError, "no setting 'axes'.*axis"),
    ("nd.sum(a, 1, axis=1)", TypeError, "two values"),
    ("nd.sum(a, (1, -1))", ValueError, "repeated"),
    ("nd.sum(a, 1.5)", ValueError, "axis is '1.5'"),
    ("nd.max(a[:0], 0)", ValueError, "nothing to choose"),
    ("nd.clip(a, 0)", ValueError, "a_max must be given"),
    ("nd.dot(a, a)", ValueError, r"\(3, 4\) by shape \(3, 4\)"),
    ("nd.dot(a.astype('int32'), a.T.astype('int32'))", ValueError, "floats, not int32"),
    ("nd.FullyConnected(a, a, ids, 3)", ValueError, r"bias has shape \(2,\)"),
    ("nd.split(a, 10**9)", ValueError, "1000000000"),
    ("nd.topk(a, k=5)", ValueError, "k is 5"),
    ("nd.topk(a, axis=2, exclude=[[0]])", ValueError, "axis 2"),
    ("nd.topk(a, exclude=[[0]])", ValueError, "1 rows.*3"),
    ("nd.topk(a, exclude=[[0], [4], []])", IndexError, "column 4 of row 1"),
    ("nd.topk(a, exclude=[[0], [0.5], []])", ValueError, "0.5"),
    ("nd.topk(a, exclude=a)", ValueError, "csr.*dense"),
    ("nd.topk(a, exclude=[[0], 1, 2])", TypeError, "list for each row"),
    ("nd.topk(a, exclude=np.ones((3, 4), bool))", TypeError, "mask"),
    ("nd.topk(a, exclude=[[], [], []], dtype='uint8')", ValueError, "-1"),
    ("nd.rank(a, [0, 1, 4])", IndexError, "id 4"),
    ("nd.rank(a, ids)", ValueError, r"\(2,\).*\(3,\)"),
    ("nd.rank(a, [0, 1, 2], ties='mean')", ValueError, "mean"),
    ("nd.sparse.csr_matrix(([1, 2], [1, 1], [0, 2]))", ValueError, "column 1 is repeated in row 0"),
    ("nd.sparse.csr_matrix(([1], [3], [0, 1]), (1, 3))", IndexError, "id 3"),
    ("nd.sparse.csr_matrix(([1], [0], [1, 1]), (1, 3))", ValueError, "indptr must start at 0"),
    ("nd.sparse.csr_matrix(([1], [0], [0, 1]), (2, 3))", ValueError, "indptr must have shape"),
    ("a.tostype('csr')[3]", IndexError, "3 rows"),
    ("s.tostype('csr')", ValueError, "default"),
    ("a.copyto(ids)", ValueError, r"\(3, 4\).*\(2,\)"),
    ("a.copyto('cpu')", TypeError, "str"),
    ("nd.take(a, ids, axis=2)", ValueError, "axis 2"),
    ("nd.take(a, ids, mode='nearest')", ValueError, "nearest"),
    ("nd.topk(nd.ones((1, 3)), exclude=[[True, False]])", TypeError, "not a mask"),
    ("nd.topk(nd.ones((1, 3)), exclude=np.float32([[1, 0, 1]]))", TypeError, "not a mask"),
    ("nd.take(a, ids + 2)", IndexError, "id 3 at position 1"),
    ("nd.take(a, [0])", TypeError, "list"),
    ("nd.take(a[:0], ids)", IndexError, "length 0"),
    ("nd.Embedding(ids, a, 3, 5)", ValueError, r"\(3, 4\).*\(3, 5\)"),
    ("nd.Embedding(ids, a, 0, 4)", ValueError, "positive"),
    ("nd.Embedding(s, a, 3, 4)", ValueError, "row_sparse"),
    ("nd.Embedding(nd.array([0, 3]), s, 3, 4)", IndexError, "id 3"),
    ("rsp(([[1], [2]], [4, 4]))", ValueError, "row 4 is repeated"),
    ("rsp(([[1], [2]], [0, 5]), shape=(5, 1))", IndexError, "id 5"),
    ("rsp(([[1], [2]], [-1, 2]))", IndexError, "id -1"),
    ("rsp(([[1], [2]], [0]))", ValueError, r"\(1, 1\), not \(2, 1\)"),
    ("rsp(([[1]], [[0]]))", ValueError, "one axis"),
    ("rsp(([], []))", ValueError, "shape must be given"),
    ("rsp(a, shape=(4, 3))", ValueError, r"\(4, 3\)"),
    ("rsp((3,))", ValueError, "1 items"),
    ("s[0]", IndexError, r"only the index \[:\]"),
    ("s.reshape(-1)", ValueError, "tostype"),
    ("s.retain(nd.array([1, 1]))", ValueError, "row 1 is repeated"),
    ("s.retain(nd.array([3]))", IndexError, "id 3"),
    ("nd.sparse.retain(a, ids)", ValueError, "row_sparse"),
    ("mx.storage.set_budget(ctx, 'lots')", ValueError, "lots"),
    ("mx.storage.set_budget(ctx, -1)", ValueError, "-1"),
    ("mx.storage.set_budget(ctx, 0.8)", ValueError, "0.8"),
    ("mx.storage.set_budget(ctx, 1)", ValueError, "live arrays hold"),
    ("mx.storage.set_num_threads(0)", ValueError, "not 0"),
]


@pytest.mark.parametrize(("call", "kind", "message"), CASES, ids=[case[0] for case in CASES])
def test_bad_input(ctx, call, kind, message):
    a = mx.nd.ones((3, 4))
    names = {"a": a, "s": a.tostype("row_sparse"), "ids": mx.nd.array([0, 1]), "ctx": ctx}
    names |= {"mx": mx, "nd": mx.nd, "np": np, "rsp": mx.nd.sparse.row_sparse_array}
    before = mx.storage.stats(ctx)
    with pytest.raises(kind, match=message) as caught:
        eval(call, names)
    assert isinstance(caught.value, mx.MXNetError)
    del caught
    after = mx.storage.stats(ctx)
    assert (after.in_use, after.budget) == (before.in_use, before.budget)
    assert_same(a, np.ones((3, 4), "float32"))
