"""Calls that must mean the same in mxpool and MXNet. Run as a script, it asks the real MXNet."""

import json
import sys

import numpy as np

SETUP = """
nd = mx.nd
a = nd.arange(24).reshape((2, 3, 4))
w = nd.arange(10).reshape((5, 2))
s = nd.sparse.row_sparse_array((np.float32([[1, 2], [3, 4]]), [1, 3]), shape=(5, 2))
ids = nd.array([[3, 0.9], [1, 4]])
odd = nd.array([300.7, -1.5, -300, 0.5, 2049, 2051, 0])
def written(target, key, value):
    target[key] = value
    return target
def after(action, result):
    return result
"""

CASES = [
    *(f"nd.array({x})" for x in ["[[1, 2]]", "np.int64([3])", "[True]", "s", "a.astype('int8')"]),
    *(f"nd.arange({x})" for x in ["5", "1, 4, repeat=2, dtype='int32'", "0, 1, 0.3", "9, 2, -2"]),
    "nd.zeros((2, 1), dtype='int64')",
    "nd.ones(3, dtype='float16')",
    "nd.full((2,), 3.7, dtype='int32')",
    "nd.zeros((3, 2), stype='row_sparse')",
    "nd.from_numpy(np.int32([1, 2]))",
    *(
        f"a[{key}]"
        for key in [
            *["1", "-1, 2", "1, 2, 3", "1][2][3", "0:1", "1:1", ":10", "::-1", "()", ":, 1:, ::2"],
            *["..., 1", "None, 0", "0, None, 1:, -1", "[1, 0, 1]", "0, 0, [1, -1]", "5", "[0, 5]"],
            *["[0, 1], :, [1, 2]", "1, :, [1, 2]", ":, [[0], [2]], [1, 3]", "nd.array([1, 0]), 0"],
            *["np.array(1), 0", "::0", "2:1", "0, 0, 0, 0"],
        ]
    ),
    *(
        f"written(a, np.s_[{key}], {value})"
        for key, value in [
            (":", "7"),
            ("1", "np.float32([1, 2, 3, 4])"),
            (":, ::2, -1", "nd.array([8, 9])"),
            ("[1, 0], [0, 2]", "nd.ones((2, 4))"),
        ]
    ),
    *(
        f"after(written({view}, 0, -1), a)"
        for view in ["a[1]", "a[1, 1:]", "a[:, 1]", "a[[0]]", "a.reshape(-1)", "a.copy()"]
    ),
    *(
        f"a.reshape({shape})"
        for shape in [
            *["4, 6", "(-1, 0)", "(-1, 0), reverse=True", "shape=(-3, -2)", "0, 0, -4, 2, -1"],
            *["(-4, -1, 2, -2)", "(2, -3)", "(5, -1)", "(2, 3)"],
        ]
    ),
    *(f"odd.astype('{dtype}')" for dtype in ["uint8", "int8", "int32", "float16", "bool"]),
    *(
        f"nd.{operator}({ids}, {weight}, input_dim=5, output_dim=2)"
        for operator in ["Embedding", "sparse.Embedding", "contrib.SparseEmbedding"]
        for weight in ["w", "s"]
        for ids in ["ids", "ids.astype('uint8')", "nd.array([-1, 5])", "nd.array([4.5])"]
    ),
    "nd.Embedding(ids, w, input_dim=5, output_dim=3)",
    *(
        f"nd.take({table}, nd.array({ids}), axis={axis}, mode='{mode}')"
        for table, axis in [("a", 0), ("a", -1), ("s", 0)]
        for ids in ["[[1], [0]]", "[-1, 7, 1.9, -6]"]
        for mode in ["clip", "wrap", "raise"]
    ),
    *(
        f"nd.sparse.row_sparse_array({arguments})"
        for arguments in [
            *["(4, 2)", "(2, 3, 4)", "w", "s", "[[0, 0], [1, 0]]", "([[1], [2]], [0, 6])"],
            *["(np.int32([[1]]), [2]), shape=(4, 1)", "np.float64([[0], [2]])", "(3,)"],
        ]
    ),
    "nd.array([[-0.0], [np.nan], [1]]).tostype('row_sparse').indices",
    "s.tostype('default')",
    "s.tostype('row_sparse')",
    "s.astype('int32')",
    "s.copy()",
    "s.data",
    "s.copyto(nd.ones((5, 2)))",
    "w.copyto(nd.zeros((5, 2), stype='row_sparse'))",
    "w.copyto(nd.zeros((5, 2), dtype='int8'))",
    "written(s, np.s_[:], w)",
    "nd.sparse.retain(s, nd.array([0, 3]))",
    "nd.sparse.retain(nd.zeros((5, 2), stype='row_sparse'), nd.array([1]))",
    "s[0]",
    "s.size",
    *(f"repr({x}).replace(str(a.context), '')" for x in ["a", "s", "a[0, 0, 1]", "nd.arange(1e4)"]),
    "[len(a), a.size, a.ndim, a[:] is a, bool(a[0, 0, 0]), float(a[1, 1, 1].asscalar())]",
    "[a.as_in_context(a.context) is a, a.astype('float32', copy=False) is a, str(mx.cpu(1))]",
]


def outcome(mx, case):
    names = {"mx": mx, "np": np}
    exec(SETUP, names)
    try:
        result = eval(case, names)
        if not hasattr(result, "asnumpy"):
            return result
        indices = result.indices.asnumpy().tolist() if result.stype == "row_sparse" else None
        values = result.asnumpy()
        return [list(result.shape), str(values.dtype), indices, values.tolist()]
    except Exception:
        return "raises"


if __name__ == "__main__":
    import mxnet

    with open(sys.argv[1], "w") as file:
        json.dump({case: outcome(mxnet, case) for case in CASES}, file)
