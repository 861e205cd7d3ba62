"""Calls to compare between mxpool and MXNet. Run as a script, it asks the real MXNet.

Those in CASES must mean the same in both. CHANGED and CLIPPED have the rest.
"""

import json
import sys
import warnings

import numpy as np

SETUP = """
nd = mx.nd
a = nd.arange(24).reshape((2, 3, 4))
w = nd.arange(10).reshape((5, 2))
s = nd.sparse.row_sparse_array((np.float32([[1, 2], [3, 4]]), [1, 3]), shape=(5, 2))
ids = nd.array([[3, 0.9], [1, 4]])
odd = nd.array([300.7, -1.5, -300, 0.5, 2049, 2051, 0])
x = nd.array(np.sin(np.arange(24)).reshape(2, 3, 4) * 3)
m = nd.array(np.cos(np.arange(12)).reshape(3, 4))
v = nd.array([0.5, -2, 3, 1])
c = nd.sparse.csr_matrix(([1, 2, 3], [1, 4, 3], [0, 2, 2, 3]), shape=(3, 5))
def added(target, value):
    target += value
    return target
def written(target, key, value):
    target[key] = value
    return target
def after(action, result):
    return result
"""
EMBEDDINGS = ["Embedding", "sparse.Embedding", "contrib.SparseEmbedding"]

CASES = [
    *(f"nd.array({x})" for x in ["[[1, 2]]", "np.int64([3])", "s", "a.astype('int8')"]),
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
        for operator in EMBEDDINGS
        for weight in ["w", "s"]
        for ids in ["ids", "ids.astype('uint8')"]
    ),
    *(
        f"nd.{operator}(nd.array({ids}), s, input_dim=5, output_dim=2)"
        for operator in EMBEDDINGS
        for ids in ["[-1, 5]", "[4.5]"]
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

UNARY = (
    "abs sign square exp relu sigmoid tanh softsign negative reciprocal floor ceil "
    "zeros_like ones_like"
)
BINARY = "add sub mul div mod maximum minimum"
COMPARISONS = "equal not_equal greater greater_equal lesser lesser_equal"
REDUCED = ["", "1", "axis=(0, 2)", "-1, keepdims=True", "axis=1, exclude=True", "axis=()", "3"]

CASES += [
    *(
        f"nd.pick({arguments})"
        for arguments in [
            *["m, nd.array([0, 9, -1]), mode='clip'", "m, nd.array([[0], [9], [-1]]), mode='wrap'"],
            *[
                "m, abs(v) % 3, axis=0, keepdims=True",
                "x, nd.ones((2, 4)), axis=1",
                "v, nd.array([2.7])",
            ],
            *["m, v", "x, nd.ones((8,)), axis=1", "m, nd.array([1]), axis=None"],
        ]
    ),
    "m.pick(nd.array([3, 1, 2]))",
    "nd.choose_element_0index(m, nd.array([3, 1, 2]))",
    "nd.batch_take(m, nd.array([[0], [3], [1]], dtype='int32'))",
    "nd.batch_take(m, nd.array([0, 1], dtype='int32'))",
]

CASES += [
    *(f"nd.{name}(x)" for name in [*UNARY.split(), "identity", "BlockGrad", "MakeLoss", "Dropout"]),
    *(f"nd.{name}(abs(x) + 1)" for name in ["sqrt", "rsqrt", "log", "log10"]),
    *(f"nd.{name}(x)" for name in ["cbrt", "erf", "hard_sigmoid", "softmin"]),
    *(f"nd.{name}(nd.arange(-3, 3, 0.25))" for name in ["round", "rint", "trunc", "fix"]),
    *(f"nd.{call}" for call in ["flip(x, 1)", "reverse(x, (0, 2))", "moveaxis(x, 0, -1)"]),
    *(f"nd.{call}" for call in ["eye(3, 4, 1)", "linspace(1, 2, 5)", "linspace(0, 1, 4, False)"]),
    "nd.sparse.retain(s, nd.array([3.5, 4.5]))",
    "nd.softmax_cross_entropy(m, nd.array([0, 3, 1]))",
    *(
        f"mx.sym.{call}.eval()[0]"
        for call in ["zeros((2, 1))", "ones(2, 'int32')", "full((2,), 3)", "arange(1, 4, repeat=2)"]
    ),
    *(f"nd.broadcast_{name}(x.floor(), v)" for name in BINARY.split()),
    *(f"nd.elemwise_{name}(x, {other})" for name in BINARY.split()[:4] for other in ["a + 1", "v"]),
    *(
        form.format(sign)
        for sign in ["+", "-", "*", "/", "%", "**"]
        for form in ["(a + 1) {} 2", "2 {} (a + 1)", "(a + 1) {} v"]
    ),
    *(
        f"a.astype('{dtype}') {rest}"
        for dtype in ["int32", "uint8", "float64", "float16"]
        for rest in ["* 20", "- 3"]
    ),
    *(f"a.astype('{dtype}') / 4" for dtype in ["float64", "float16"]),
    *[
        "-x",
        "x + w",
        "nd.maximum(x, 1)",
        "nd.minimum(0, x)",
        "x.clip(-1, 2)",
    ],
    *["after(added(a[1], v), a)", "nd.add_n(x, a, x)", "nd.power(2, v)", "nd.add_n(x, v)"],
    *(
        f"nd.Activation(x, '{kind}')"
        for kind in ["relu", "sigmoid", "tanh", "softrelu", "softsign", "x"]
    ),
    *(f"nd.LeakyReLU(x, act_type='{kind}')" for kind in ["leaky", "elu", "selu", "gelu"]),
    *(
        f"nd.LeakyReLU({data}, {slopes}, act_type='prelu')"
        for data, slopes in [
            ("x", "v[:3]"),
            ("x", "v[:2]"),
            ("x", "v[:1]"),
            ("x", "m[:2, :3]"),
            ("x", "m[:1, :3]"),
            ("x", "m[:2, :1]"),
            ("x[:, :, :3]", "m[:1, :3]"),
            ("x[:, :, :2]", "v[:2]"),
            ("x[:, :2, :2]", "v[:2]"),
            ("x[:, :2, :2]", "m[:2, :2]"),
            ("m", "m"),
            ("m", "v[:3]"),
            ("-v", "v"),
        ]
    ),
    *(f"nd.SoftmaxOutput(x, x, {rest})" for rest in ["1", "1, 0", "2.0, -1, False, True, True"]),
    "nd.SoftmaxOutput(x, x[:, 0], 1, -1, True)",
    "nd.LinearRegressionOutput(v, v, 2)",
    "nd.SVMOutput(m, v[:3], 1, 1, True)",
    "nd.MakeLoss(v, 2, 0, 'batch')",
    "nd.Dropout(x, 0.5, 'training', (0,), True)",
    "nd.array(['150', '3.5'])",
    "nd.array(['150', '-2'], dtype='int32')",
    "nd.Dropout(x, 0, 'always')",
    "nd.Dropout(x, mode='never')",
    "after(nd.argmax(m, 0, False, v), v)",
    "after(nd.softmax(v, None, 0, None, 'float32', False, m[0]), m)",
    "after(v.take(ids[0], out=w[0]), w)",
    "after(nd.reshape(m[0], (4,), False, (), False, v), v)",
    "nd.reshape(x, target_shape=(0, 4))",
    "nd.reshape(x, target_shape=(0, 2, 6), keep_highest=True)",
    "nd.power(base=v, exp=2)",
    "nd.ones(2, name='n') + nd.zeros(2, name='n')",
    "nd.sparse.add(s, s)",
    "nd.contrib.SparseEmbedding(ids, s, 5, 2, deterministic=True)",
    "v[:1].broadcast_like(other=v)",
    "v.broadcast_like(m)",
    "v.broadcast_to((3, 4))",
    *(
        f"after(written({call}, 0, 9), a)"
        for call in [
            "a.flatten()",
            "a.flatten(True)",
            "a.expand_dims(1, inplace=True)",
            "a[:1].squeeze(0, True)",
            "a[:1].squeeze(inplace=False)",
        ]
    ),
    "after(a[0].__imod__(5), a)",
    "mx.sym.maximum(left=mx.sym.var('d'), right=1).eval(a.context, d=v)[0]",
    "mx.sym.Embedding(mx.sym.var('d'), None, 5, 2, 'float16', True, 'n').list_arguments()",
    "mx.sym.Dropout(mx.sym.var('d'), 0.5, 'training', (), False, 'n').name",
    "mx.sym.relu(mx.sym.var('d'), 'n', {'__a__': 'b'}).attr('__a__')",
    "mx.sym.var('d').flatten(True, name='n').astype('int8', name='o').get_internals()[1].name",
    *(
        "mx.sym.load_json(mx.sym.amp_cast(mx.sym.amp_cast(mx.sym.var('d'), 'float16', 'p')"
        f".relu(name='q'), 'float32', 'r').tojson({remove})).get_internals().list_outputs()"
        for remove in (True, False)
    ),
    *(f"x.{name}({axes})" for name in ["sum", "mean", "max", "min"] for axes in REDUCED),
    *(
        f"x.{name}({axis})"
        for name in ["argmax", "argmin"]
        for axis in ["0", "-1", "1, keepdims=True"]
    ),
    *[
        "a.astype('int32').sum(1)",
        "x.astype('float64').mean(0)",
        "nd.take(c, nd.array([2, 0, 2]))",
        "nd.concat(c, c * 2, dim=0)",
        "nd.slice(c, begin=(1,), end=(3,))",
        *(f"nd.{name}(c, axis={axis})" for name in ("sum", "mean") for axis in (0, 1, None)),
        *(f"(c {sign} c).stype" for sign in "+-*"),  # MXNet's own indices come out wrong
        *(f"{each} * ({each}.tostype('default') + 1)" for each in "cs"),
        "s + s.tostype('default')[::-1].tostype('row_sparse')",
        "s * s",
        "nd.broadcast_div(c, 1 + nd.arange(len(c)).reshape(-1, 1))",
        "nd.broadcast_mul(c, 1 + nd.arange(c.shape[1]))",
        "c * float('inf')",
        "nd.dot(nd.ones((2, len(c))), c, forward_stype='default')",
        "nd.SoftmaxActivation(x)",
        "nd.Dropout(x, 0.3)",
        "nd._internal._square_sum(s, axis=1, keepdims=True).tostype('default')",
    ],
    *(f"nd.L2Normalization(x, mode='{mode}')" for mode in ["instance", "channel", "spatial"]),
    *(
        f"nd.{name}(x{rest})"
        for name in ["softmax", "log_softmax"]
        for rest in ["", ", axis=0", ", temperature=2", ".astype('float64')"]
    ),
    *(
        f"nd.SoftmaxOutput({rest})"
        for rest in ["x, a", "x, a[:, 0], multi_output=True", "x, a[:, :, 0], preserve_shape=True"]
    ),
    *(f"nd.{name}RegressionOutput(m, m)" for name in ["Linear", "Logistic", "MAE"]),
    *[
        "nd.SoftmaxActivation(x, mode='channel')",
        "nd.LayerNorm(x, v, v * 2)",
        "nd.LayerNorm(x, v[:3], v[1:], axis=1)",
    ],
    *(f"nd.BatchNorm(m, v, v * 2, -v, v * v, {rest})" for rest in ["", "fix_gamma=False, eps=0.1"]),
    *(
        f"nd.FullyConnected({arguments})"
        for arguments in [
            *["m, m, v[:3], 3", "x, m.reshape(1, 12), no_bias=True, num_hidden=1", "m, m, v, 3"],
            *["x, m, v[:3], num_hidden=3, flatten=False", "m, m, num_hidden=3", "m, w, v, 5"],
            "m, m.tostype('row_sparse'), v[:3].reshape(3, 1).tostype('row_sparse'), 3",
        ]
    ),
    *(
        f"nd.dot({arguments})"
        for arguments in [
            *[
                "m, m.T",
                "m, m, True",
                "m, m, False, True",
                "m, m.T, True, True",
                "v, v",
                "m, v",
                "m, m",
            ],
            *[
                "x, m.T",
                "m.T, x.swapaxes(0, 1)",
                "x, x, transpose_a=True",
                "x, x, transpose_b=True",
            ],
            *[
                "c, w",
                "c, s",
                "c, m, True",
                "c, m, True, forward_stype='default'",
                "m.T, c, forward_stype='default'",
            ],
        ]
    ),
    *(
        f"nd.batch_dot({arguments})"
        for arguments in ["x, x, False, True", "x, x, True", "x, x", "x, a.swapaxes(1, 2)"]
    ),
    *[
        "nd.concat(x, a, x)",
        "nd.Concat(m, w, dim=0)",
        "nd.concat(x, a, dim=-1)",
        "nd.stack(m, -m, axis=-1)",
        "nd.stack(v, v)",
    ],
    *[
        "x.split(3)[1]",
        "x.split(4, -1, True)[2]",
        "x.split(3, 2)",
        "x.flatten()",
        "v.flatten()",
        "x.T",
        "v.T",
    ],
    *[
        "x.transpose((1, 2, 0))",
        "x.transpose((0, 0, 1))",
        "x.expand_dims(-1)",
        "x.expand_dims(1)",
        "x.expand_dims(5)",
    ],
    *[
        "x[:1, :1].squeeze()",
        "x[:1, :1].squeeze(1)",
        "x.squeeze(0)",
        "v[:1].squeeze()",
        "nd.broadcast_to(x[:1], shape=(3, 0, 4))",
    ],
    *[
        "x.slice((0, 1), (None, 3))",
        "x.slice((None, -1, 3), (2, 0, None), (1, -1, -2))",
        "x.slice_axis(-1, 1, None)",
    ],
    *["x.slice_axis(1, -2, -1)", "x.slice_axis(1, 0, 9)"],
    *(
        f"nd.topk(x, {arguments})"
        for arguments in [
            *[
                "",
                "k=2",
                "axis=0, k=2, dtype='int32'",
                "1, 0, 'value'",
                "k=3, is_ascend=True",
                "k=5",
            ],
            *["axis=None, k=5"],
        ]
    ),
    *["nd.topk(x, k=2, ret_typ='both')[0]", "nd.topk(x, k=2, ret_typ='both')[1]"],
    *[
        "c",
        "c.indptr",
        "c.indices",
        "c.data",
        "c[2]",
        "c[1:]",
        "c.astype('int32')",
        "c.tostype('default')",
        "c[0, 1]",
    ],
    *[
        "c.tostype('row_sparse')",
        "w.tostype('csr').indices",
        "x.tostype('csr')",
        "nd.square(c)",
        "c * 2",
        "c + 1",
        "s * 3",
    ],
    *[
        "nd.sparse.csr_matrix((2, 3))",
        "nd.sparse.csr_matrix(np.int32([[0, 1]]))",
        "nd.zeros((1, 2), stype='csr')",
        "nd.array(c)",
    ],
]

CASES += [
    *(f"nd.{name}(abs(x) + 1e-3)" for name in ["log1p", "expm1", "log2"]),
    "nd.log1p(v * 1e-9) * 1e9",
    "nd.expm1(v * 1e-9) * 1e9",
    *(
        f"nd.where({arguments})"
        for arguments in [
            *["x > 0, x, a", "v[:2].floor(), x, a", "m.floor().astype('int32'), m, -m", "v, x, a"],
            *["x, x, m", "a % 2, 1 / (a % 2), x", "v, v.astype('int8'), (-v).astype('int8')"],
        ]
    ),
    *(
        f"nd.one_hot({arguments})"
        for arguments in [
            "ids, 4",
            "v, 3, 5, -1.5",
            "ids.astype('int64'), 5, dtype='int8'",
            "v, -1",
        ]
    ),
    *(
        f"nd.norm({arguments})"
        for arguments in [
            *["x", "x, 1", "x, 2, 1", "x, 1, -1, keepdims=True", "m, axis=(0, 1)", "x, 3"],
            *["v * 1e30", "x, keepdims=True", "x.astype('float64'), axis=0", "s", "c"],
        ]
    ),
    *(f"m.tile({reps})" for reps in ["2", "(2, 1)", "(2, 1, 3)", "()", "(0, 1)"]),
    *(f"m.repeat({arguments})" for arguments in ["2", "3, 0", "2, axis=-1", "1, 1", "2, 2"]),
    *(
        f"x.{name}({arguments})"
        for name in ["sort", "argsort"]
        for arguments in ["", "0", "None", "1, False", "3"]
    ),
    "nd.argsort(x.floor(), is_ascend=False, dtype='int32')",
    *(f"nd.concatenate({arguments})" for arguments in ["[x, a]", "[m, m, -m], 1", "[m, w]", "[]"]),
    *(
        f"nd.SequenceMask({arguments})"
        for arguments in [
            *["x", "x, nd.array([1.7, 0, 5]), True, -1", "x, nd.array([2, 1]), True, axis=1"],
            *["m, nd.array([1, 2, 3, 0]).astype('int32'), True", "x, v, True", "v, v, True"],
        ]
    ),
    *(
        f"nd.softmax({data}, nd.array({lengths}, dtype='int32'), {rest}, use_length=True)"
        for data, lengths, rest in [
            ("m", [2, 0, 4], "-1"),
            ("m", [1, 2, 3, 1], "0, 2"),
            ("x.astype('float64')", [[1, 2, 3, 0], [3, 3, 2, 1]], "axis=1"),
            ("v", [3], "0"),
            ("m", [1, 2], "-1"),
        ]
    ),
    *["nd.softmax(m, None, 0)", "nd.softmax(m, v[:3].astype('int32'))"],
    *(
        f"nd.gather_nd(x, nd.array({indices}))"
        for indices in [
            *["[[1, 0, 1]]", "[[1, -2], [-1, 0]]", "[[[0], [1]], [[2], [1]], [[3], [0.5]]]"],
            *["[[2], [0]]", "[[0], [-4]]", "[1, 0]", "[[0], [0], [0], [0]]"],
        ]
    ),
    *[
        "nd.broadcast_like(x[:1, :, :1], a)",
        "nd.broadcast_like(m[:1], x, (0,), (-1,))",
        "nd.broadcast_like(m, w)",
        "v.broadcast_like(x)",
        "nd.broadcast_axis(x[:1, :, :1], (0, 2), (3, 2))",
        "m[:1].broadcast_axes(0, 2)",
        "nd.broadcast_axis(m, 0, 3)",
        "m.reshape_like(x[0].T)",
        "nd.reshape_like(x, m.reshape(6, 2), 0, -1, 0, 1)",
        "nd.reshape_like(x, m.T, lhs_begin=1)",
        "nd.reshape_like(x, m)",
        "m.slice_like(w[:2])",
        "nd.slice_like(x, w.T, (0,))",
        "nd.slice_like(x, a[:1, :2, :3], axes=(0, -1))",
        "nd.slice_like(m, w)",
        "nd.slice_like(x, m)",
        "nd.amp_cast(x, 'float16')",
        "nd.amp_cast(x.astype('int32'), dtype='float16')",
    ],
]

SETUP += """
sym = mx.sym
d, e = sym.var("d"), sym.var("e")
def fc(data, width=3, **rest):
    return sym.FullyConnected(data, num_hidden=width, name=f"fc{width}", **rest)
def embed(ids, **rest):
    return sym.Embedding(ids, input_dim=5, output_dim=2, name="embed", **rest)
def names(dtypes):
    return [part and [dtype and np.dtype(dtype).name for dtype in part] for part in dtypes]
"""

CASES += [
    *(
        f"repr({graph}.infer_shape(d={shape}))"
        for graph, shape in [
            ("sym.SoftmaxOutput(fc(embed(d)))", (7, 4)),
            ("sym.SoftmaxOutput(fc(d, flatten=False), preserve_shape=True)", (2, 7, 4)),
            ("sym.SoftmaxOutput(d, multi_output=True)", (2, 7, 4, 5)),
            ("sym.LinearRegressionOutput(fc(d, 1, no_bias=True))", (7, 4)),
            ("sym.LogisticRegressionOutput(fc(d))", (7, 4)),
            ("sym.SVMOutput(d)", (7, 4)),
            ("sym.LeakyReLU(sym.LayerNorm(sym.BatchNorm(d)), act_type='prelu')", (2, 7, 4)),
            ("(fc(d) + sym.relu(e * 2))", (7, 4)),
            ("sym.broadcast_add(d, e)", (7, 4)),
            ("sym.Group([*d.split(2), d.topk(k=2, ret_typ='both')[1], d.argsort(0)])", (7, 4)),
            ("sym.SequenceMask(d, e, use_sequence_length=True)", (7, 4)),
            ("sym.softmax(d, e, use_length=True)", (7, 4)),
            ("sym.where(d, d, e)", (7, 4)),
            ("sym.gather_nd(d, d[0].slice_axis(0, 0, 2)).take(d)", (7, 4)),
            ("sym.dot(d, d)", (7, 4)),
            ("sym.pick(d, d.sum(1), keepdims=True)", (7, 4)),
            ("fc(d, weight=sym.var('w', shape=(3, 0)))", (7, 4)),
            ("fc(d, weight=sym.var('w', shape=(2, 0)))", (7, 4)),
            ("fc(d)", (0, 4)),
        ]
    ),
    *(
        f"repr({call})"
        for call in [
            "fc(d).infer_shape(fc3_weight=(3, 4))",
            *["fc(d).infer_shape(d=(7, 4), z=(1,))", "fc(d).infer_shape(d=(7, 4), fc3_bias=(2,))"],
            "fc(sym.var('d', shape=(7, 4))).infer_shape()",
            "fc(d).infer_shape_partial()",
            "fc(fc(embed(d), 6).relu()).infer_shape_partial(d=(0, 4))",
            "sym.Group([fc(d), fc(e, 2)]).infer_shape_partial(d=(7, 4))",
            "(d + e).infer_shape_partial(d=(0, 4), e=(7, 0))",
        ]
    ),
    *(
        f"repr(names({call}))"
        for call in [
            "sym.SoftmaxOutput(fc(d)).infer_type(d='float16')",
            "fc(embed(d)).infer_type(d='int32')",
            "fc(embed(d, dtype='float64')).infer_type(d='int64')",
            "fc(d.astype('float64')).infer_type(d='uint8')",
            "sym.BatchNorm(d).infer_type(d='float16')",
            "(d + e * 2).infer_type(d='int32')",
            "(d + e).infer_type(d='int32', e='float32')",
            "(d + e).infer_type()",
            "sym.Group([d + 1, e + 1]).infer_type_partial(d='int8')",
            "d.topk(ret_typ='both', dtype='int32').infer_type(d='float64')",
            "sym.where(d, e, e).one_hot(3, dtype='int8').infer_type(d='int32', e='float64')",
        ]
    ),
    "(d * e).bind(a.context, {'d': x, 'e': a}).forward()[0]",
    "fc(d).bind(a.context, [m, m, v[:3]]).forward(d=np.ones((3, 4), 'float32'))[0]",
    "fc(d).bind(a.context, [m, w, v[:3]])",
    "fc(d).bind(a.context, {'d': m})",
    "fc(d).simple_bind(a.context, d=(2, 4)).forward(d=m[1:], fc3_weight=m, fc3_bias=v[1:])[0]",
    "fc(d).simple_bind(a.context, type_dict={'d': 'float64'}, d=(2, 4)).arg_dict['fc3_weight']",
    "fc(d).simple_bind(a.context, d=(2, 4)).reshape(d=(1, 4)).forward()[0]",
    "fc(d).simple_bind(a.context)",
    "sym.BatchNorm(d).simple_bind(a.context, d=(2, 4)).aux_arrays[0]",
]

SETUP += """
A, X, M, V, W = map(sym.var, "axmvw")
def run(graph, **options):
    arrays = {name: globals()[name] for name in graph.list_arguments()}
    return graph.bind(a.context, arrays, **options).forward()[0]
"""
SIGNS = ["==", "!=", "<", "<=", ">", ">="]
LOGICAL = ["logical_and", "logical_or", "logical_xor"]

# Graphs keep MXNet's dtypes and arithmetic where nd does not. MXNet answers each of these.
GRAPHS = [
    *(
        f"run(sym.broadcast_{name}(X.floor(){cast}, V.floor(){cast}))"
        for name in [*COMPARISONS.split(), *LOGICAL]
        for cast in ["", ".astype('int32')"]
    ),
    *(
        f"run({form.format(sign)})"
        for sign in [*SIGNS, "+", "-", "*", "/", "%"]
        for form in ["(A + 1) {} 2", "2 {} (A + 1)", "(A % 3) {} X.ceil().clip(1, 2)"]
    ),
    *(
        f"run(A.astype('{dtype}') {rest})"
        for dtype in ["int32", "uint8", "float16"]
        for rest in ["/ 4", "* 2.5", "> 2.5", f"/ (A % 5 + 1).astype('{dtype}')"]
    ),
    "run((X * 3).astype('int32') / -2)",
    "run(A.astype('int32').mean(2))",
    "run((X > 0).mean())",
    "run(sym.logical_not(X.floor()))",
    "run(sym.take(M, V))",
    "run(sym.pick(M, V, axis=0))",
    "run(sym.batch_take(M, (V * 3).slice_axis(0, 0, 3).astype('int32')))",
]
CASES += [*GRAPHS, "run(X + A.astype('float64'))", "run(sym.where(X, X, A.astype('int32')))"]

TRUTHS = [
    "nd.array([True, False])",
    *(
        f"nd.contrib.{name}(nd.array([0, 2, np.inf, -np.inf, np.nan]))"
        for name in ["isnan", "isinf", "isfinite"]
    ),
    *(f"nd.broadcast_{name}(x.floor(), v)" for name in COMPARISONS.split()),
    *(
        form.format(sign)
        for sign in SIGNS
        for form in ["(a + 1) {} 2", "2 {} (a + 1)", "(a + 1) {} v", "x.floor() {} v"]
    ),
    "nd.logical_not(x.floor())",
    *(f"nd.broadcast_{name}(x.floor(), v.floor())" for name in LOGICAL),
    *(
        f"nd.{name}({operands})"
        for name in LOGICAL
        for operands in ["x.floor(), v.floor()", "v.floor(), 2", "0, v.floor()"]
    ),
]

# MXNet clips these ids. mxpool raises, unless the second text takes the place of the braces.
CLIPPED = [
    *(
        (f"nd.{operator}(nd.array({ids}), w, input_dim=5, output_dim=2{{}})", ", mode='clip'")
        for operator in EMBEDDINGS
        for ids in ["[-1, 5]", "[4.5]"]
    ),
    *(
        (call, ", mode='clip'")
        for call in [
            "nd.take(w, nd.array([-1, 5]){})",
            "nd.take(c, nd.array([2, 0, 9]){})",
            "nd.pick(m, nd.array([0, 9, -1]){})",
            "nd.pick(m, v, axis=0, keepdims=True{})",
            "nd.batch_take(m, nd.array([[0], [9], [-1]], dtype='int32'){})",
        ]
    ),
    ("run(embed(V * 2, weight=W){})", ", clip_ids=True"),
]

# A call in mxpool, and how to get its result from MXNet.
CHANGED = {
    **{call: f"({call}).astype('bool')" for call in TRUTHS},
    **{
        call: f"{call}.astype('bool')"
        for call in ["nd.topk(x, k=2, ret_typ='mask')", "nd.topk(x, 1, 2, 'mask')"]
    },
    **{call.format(upgrade): call.format("") for call, upgrade in CLIPPED},
    "a.astype('int32') / 4": "a.astype('float64') / 4",
    "a.astype('uint8') / 4": "a / 4",
    "a.astype('int32') // 4": "a.astype('int32') / 4",
    "a.astype('uint8') // 4": "a.astype('uint8') / 4",
    "a.astype('int32') * 2.5": "a.astype('float64') * 2.5",
    "a.astype('int32').mean(2)": "a.astype('float64').mean(2)",
    "x + v.astype('float64')": "x.astype('float64') + v.astype('float64')",
    "nd.where(x, x, a.astype('int32') + 1)": "nd.where(x, x, a + 1)",
    **{
        call: call for call in ["1 - (x > 0)", "(x > 0) + (x > 1)", "(x > 0) * a", "(x > 0).mean()"]
    },
}


def namespace(mx):
    names = {"mx": mx, "np": np}
    exec(SETUP, names)
    return names


def outcome(mx, case):
    names = namespace(mx)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "cannot infer the shapes")
            result = eval(case, names)
        if not hasattr(result, "asnumpy"):
            return result
        indices = result.indices.asnumpy().tolist() if result.stype != "default" else None
        values = result.asnumpy()
        return [list(result.shape), str(values.dtype), indices, values.tolist()]
    except Exception:
        return "raises"


if __name__ == "__main__":
    import mxnet

    with open(sys.argv[1], "w") as file:
        json.dump({case: outcome(mxnet, case) for case in [*CASES, *CHANGED.values()]}, file)
