import json

import numpy as np
import pytest

import mxpool as mx
from mxpool import nd
from support import MiB, assert_same, run_mxnet, spare_budget

SCRIPT = """
nd, seen = mx.nd, []
kv = mx.kv.create("local")
kv.init(["a", "b"], [nd.ones((3, 2)), nd.ones((3, 2)) * 2])
kv.init("table", (nd.arange(6).reshape((3, 2)) + 1).tostype("row_sparse"))
outs = [nd.zeros((3, 2)), nd.zeros((3, 2)), nd.sparse.zeros("row_sparse", (3, 2))]

def look():
    kv.pull(["a", "b"], outs[:2])
    kv.row_sparse_pull("table", outs[2], row_ids=nd.array([2, 0, 2], dtype="int64"))
    seen.extend(out.asnumpy().tolist() for out in outs)

look()
kv.push("a", [nd.ones((3, 2)), nd.ones((3, 2)) * 3])
look()
kv.set_optimizer(mx.optimizer.SGD(learning_rate=0.5, momentum=0.5, wd=0.25))
for row in (2, 1, 2):
    sparse = nd.sparse.row_sparse_array(([[1, 2]], [row]), shape=(3, 2))
    kv.push(["a", "b", "table"], [[nd.ones((3, 2))], [nd.ones((3, 2))] * 2, [sparse, sparse]])
    look()
seen.append([kv.type, kv.rank, kv.num_workers])
"""


def test_pushes_and_pulls_follow_mxnet():
    names = {"mx": mx}
    exec(SCRIPT, names)
    assert names["seen"] == json.loads(run_mxnet(SCRIPT + "import json; print(json.dumps(seen))"))


def test_a_huge_table_costs_its_rows_and_its_states_resume(tmp_path):
    shape, results = (10**9, 2), []
    grad = nd.sparse.row_sparse_array(([[1, 2]], [10**9 - 1]), shape=shape)
    with spare_budget(8 * MiB):
        for resumes in (False, True):
            kv, out = mx.kvstore.create("device"), nd.sparse.zeros("row_sparse", shape)
            kv.init(0, out)
            kv.set_optimizer(mx.optimizer.Adam())
            kv.push(0, [grad, grad])
            if resumes:
                kv.save_optimizer_states(tmp_path / "states")
                kv.set_optimizer(mx.optimizer.Adam())
                kv.load_optimizer_states(tmp_path / "states")
            kv.push(0, grad)
            kv.row_sparse_pull(0, out, row_ids=nd.array([[10**9 - 1], [5]], dtype="int64"))
            assert_same(out.indices, np.int64([5, 10**9 - 1]))
            results.append(out.data)
    assert_same(*results)


def test_an_updater_of_ones_own():
    kv, value = mx.kv.create(), nd.ones(2)
    kv.init(3, value)
    kv._set_updater(lambda key, total, stored: stored.__iadd__(total * key))
    kv.pushpull(3, value)
    assert_same(value, np.float32([4, 4]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("mx.kv.create('dist_sync')", "distributed"),
        ("mx.kv.create('nccl')", "must be one of local, device"),
        ("kv.init('a', x)", "initialised twice"),
        ("kv.init(0.5, x)", "integer or text"),
        ("kv.push('b', x)", "no key 'b'"),
        ("kv.push('a', nd.ones(3))", r"shape \(3,\)"),
        ("kv.push(['a', 'a'], [x])", "for 2 keys"),
        ("kv.pull('a')", "out must be an NDArray"),
        ("kv.row_sparse_pull('a', x)", "row_ids must be an NDArray"),
        ("kv.row_sparse_pull('a', x, row_ids=x)", "'a' is default"),
        ("kv.save_optimizer_states('states')", "call set_optimizer"),
    ],
)
def test_bad_input_is_named(call, message):
    kv, x = mx.kv.create(), nd.ones(2)
    kv.init("a", x)
    with pytest.raises(mx.MXNetError, match=message):
        eval(call, globals(), {"kv": kv, "x": x})
