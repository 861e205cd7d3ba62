import json

import numpy as np
import pytest

import mxpool as mx
from mxpool import init, nd
from support import MiB, assert_same, assert_same_bits, run_mxnet, spare_budget

SHAPE = (300, 50, 4)
# Each with its standard deviation for SHAPE, and whether it is uniform.
RANDOM = {
    "Uniform()": (0.07 / 3**0.5, True),
    "Normal(0.5)": (0.5, False),
    "Xavier()": (700**-0.5, True),
    "Xavier('gaussian', 'in', 2)": (0.1, False),
    "Xavier(factor_type='out')": (1200**-0.5, True),
    "MSRAPrelu('in', 0.5)": ((1.6 / 200) ** 0.5, False),
}


def filled(initializer, name="w_weight", shape=(2,), attrs=None, **kwargs):
    target = nd.zeros(shape, **kwargs)
    target[:] = 9
    initializer(init.InitDesc(name, attrs), target)
    return target


@pytest.mark.parametrize("text", RANDOM)
def test_random_weights_have_their_spread(text):
    mx.random.seed(0)
    spread, is_uniform = RANDOM[text]
    values = filled(eval(text, vars(init)), shape=SHAPE).asnumpy() / spread
    np.testing.assert_allclose([values.mean(), values.std()], [0, 1], atol=0.015)
    assert (abs(values).max() < 1.7321) == is_uniform


def test_mxnet_reads_a_variables_initialiser_and_gives_the_same_spread():
    variables = [mx.sym.var(text, init=eval(text, vars(init)), lr_mult=2) for text in RANDOM]
    printed = run_mxnet(f"""
        graph, array = mx.sym.load_json({mx.sym.Group(variables).tojson()!r}), mx.nd.zeros({SHAPE})
        mx.random.seed(0)
        for name in graph.list_arguments():
            assert graph.attr_dict()[name]["__lr_mult__"] == "2"
            mx.init.Zero()(mx.init.InitDesc(name, graph.attr_dict()[name]), array)
            print(array.asnumpy().std())
    """)
    spreads = [spread for spread, _ in RANDOM.values()]
    np.testing.assert_allclose(np.float64(printed.split()), spreads, rtol=0.015)


@pytest.mark.parametrize("initializer", [init.Xavier(), init.Normal(), init.Constant(2)])
def test_a_table_is_filled_in_place_with_the_same_bits_under_any_budget(ctx, initializer):
    mx.random.seed(0)
    expected, table = filled(initializer, shape=(40_000, 64)).asnumpy(), nd.empty((40_000, 64))
    mx.random.seed(0)
    with spare_budget(4 * MiB):
        initializer(init.InitDesc("table_weight"), table)
    assert not table.is_lazy
    assert_same_bits(table, expected)


def test_row_sparse_weights_store_all_rows_or_none():
    assert len(filled(init.Normal(), shape=(5, 2), stype="row_sparse").indices) == 5
    huge = nd.sparse.zeros("row_sparse", (10**9, 64))
    with spare_budget(8 * MiB):
        for initializer in (init.Zero(), init.Constant(0)):
            initializer("table_weight", huge)
        with pytest.raises(mx.OutOfMemoryError):
            init.Normal()("table_weight", huge)
    assert len(huge.indices) == 0


def test_the_end_of_a_name_chooses_the_value():
    ends = {"weight": 5, "bias": 0, "gamma": 1, "beta": 0, "moving_mean": 0, "moving_var": 1}
    assert {end: filled(init.Constant(5), f"x_{end}").asnumpy()[0] for end in ends} == ends


@pytest.mark.parametrize("own", [init.One(), "ones", init.Constant(np.ones(2)), '["One", {}]'])
def test_a_variables_own_initialiser_comes_first(own):
    graph = mx.sym.load_json(mx.sym.var("x_bias", init=own).tojson())
    assert_same(filled(init.Zero(), "x_bias", attrs=graph.attr_dict()["x_bias"]), nd.ones(2))


def test_users_initialisers_are_made_from_their_text(monkeypatch):
    monkeypatch.setattr(init, "_CLASSES", {})

    @init.register
    @init.alias("steps")
    class Ramp(init.Initializer):
        def __init__(self, start=0):
            super().__init__(start=start)
            self.start = start

        def _init_weight(self, name, arr):
            arr[:] = nd.arange(arr.size) + self.start

    assert json.loads(Ramp(3).dumps()) == ["ramp", {"start": 3}]
    assert init.create(Ramp(3).dumps()) == init.create("steps", 3) != Ramp(4)
    assert_same(filled(init.create("RAMP", start=3)), np.float32([3, 4]))


def test_mixed_and_load_choose_by_name(tmp_path):
    nd.save(tmp_path / "saved", {"arg:old_weight": nd.array([7, 8])})
    mixed = init.Mixed(["a", ".*"], [init.One(), init.Constant(2)])
    load = init.Load(tmp_path / "saved", mixed)
    for name, expected in {"old": [7, 8], "ab": [1, 1], "ba": [2, 2]}.items():
        assert_same(filled(load, f"{name}_weight"), np.float32(expected))


def test_verbosity_logs_each_array(caplog):
    with caplog.at_level("INFO"):
        filled(init.Constant(3).set_verbosity(True), shape=(4,))
    assert caplog.messages == ["Initialized w_weight: 3.0"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("filled(init.One(), 'table')", "how to initialise 'table'"),
        ("filled(init.Xavier())", "two axes.*w_weight"),
        ("filled(init.Initializer())", "must define _init_weight"),
        ("filled(init.Mixed(['a'], [init.One()]))", "'w_weight' matches no pattern"),
        ("filled(init.Load({}))", "'w_weight' was not loaded"),
        ("filled(init.Load({'w_weight': nd.ones(1)}))", r"\(2,\), but \(1,\)"),
        ("init.Mixed(['a'], [])", "1 patterns, but 0"),
        ("init.Xavier('cauchy')", "rnd_type"),
        ("init.Normal('wide')", "sigma must be a number"),
        ("init.create('orthogonal')", "no initialiser 'orthogonal'"),
        ("init.create('[1')", "describes no initialiser"),
        ("init.One()('w_weight', np.ones(2))", "must be an NDArray"),
        ("mx.sym.var('w', init=3)", "init must be an Initializer"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        eval(call)
