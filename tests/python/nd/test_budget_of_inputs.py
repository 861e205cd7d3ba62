"""What grows with the input lies inside the budget, by the kernel's count of resident memory."""

import json

import numpy as np
import pytest

import mxpool as mx
from support import assert_same, run_python

nd = mx.nd
BUDGET_MIB, SLACK_MIB = 16, 8

# Each has a setup, whose memory is the caller's, and a request that is far too large.
CASES = {
    "tall csr": ("", "nd.sparse.zeros('csr', (30_000_000, 5))"),
    "to row_sparse": ("", "one.broadcast_to((30_000_000, 1)).tostype('row_sparse')"),
    "to csr": ("", "one.broadcast_to((10, 3_000_000)).tostype('csr')"),
    "take": ("c = nd.ones((2, 100_000)).tostype('csr')", "nd.take(c, nd.zeros(300))"),
    "slice": ("c = nd.sparse.zeros('csr', (1_200_000, 5))", "c[::-1]"),
    "product": ("c = nd.ones((4000, 1)).tostype('csr')", "nd.dot(c, c, False, True, 'csr')"),
    "strided": ("", "nd.array(np.broadcast_to(np.float32(1), (8000, 8000)))"),
    "converted": ("x = np.ones(20_000_000, 'uint16')", "nd.array(x)"),
    "operand": (
        "x = np.broadcast_to(np.float32(1), (2, 20_000_000))",
        "nd.sparse.row_sparse_array((x, [0, 1]))",
    ),
    "row numbers": (
        "ids = np.arange(1_900_000)[::-1].copy(); x = np.ones((len(ids), 1), 'uint8')",
        "nd.sparse.row_sparse_array((x, ids))",
    ),
    "coordinates": (
        "ids = np.arange(4_000_000, dtype='int32')",
        "nd.sparse.csr_matrix((ids, (ids, ids)))",
    ),
    "exclude": (
        "lists = [range(10_000)] * 1000",
        "nd.topk(one.broadcast_to((1000, 20_000)), exclude=lists)",
    ),
    "mask": ("", "nd.topk(one.broadcast_to((1_000_000, 2)), ret_typ='mask')"),
}

CHILD = """
import json, numpy as np, mxpool as mx
nd = mx.nd
def kib(key):
    return int(next(line for line in open("/proc/self/status") if line.startswith(key)).split()[1])
mx.storage.set_num_threads(1)
mx.storage.set_budget(mx.cpu(), {budget} << 20)
outcomes = {{}}
for name, (setup, request) in {cases!r}.items():
    names = dict(np=np, nd=nd, one=nd.ones((1, 1)))
    exec(setup, names)
    mx.storage.empty_cache(mx.cpu())
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before, refused = kib("VmRSS"), False
    try:
        eval(request, names)
    except mx.OutOfMemoryError:
        refused = True
    outcomes[name] = refused, (kib("VmHWM") - before) >> 10
print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(run_python(CHILD.format(budget=BUDGET_MIB, cases=CASES)))


@pytest.mark.parametrize("name", CASES)
def test_a_request_is_refused_before_it_outgrows_the_budget(outcomes, name):
    refused, growth = outcomes[name]
    assert refused
    assert growth <= BUDGET_MIB + SLACK_MIB


@pytest.mark.parametrize("shape", [(700, 1000), (2, 350_000)])
def test_a_strided_source_needs_room_only_for_the_result(ctx, shape):
    source = np.arange(700_000, dtype=">u4").reshape(shape[::-1]).T
    mx.storage.reset_peak(ctx)
    before = mx.storage.stats(ctx).in_use
    result = nd.array(source, dtype="int32")
    result[:] = source
    assert mx.storage.stats(ctx).peak_in_use - before < 1.5 * source.nbytes
    assert_same(result, source.astype("int32"))


def test_long_lists_of_coordinates_and_exclusions():
    random = np.random.default_rng(0)
    rows, columns = random.integers(0, 300, (2, 100_000), dtype="int32")
    counts = np.zeros((300, 400), "float32")
    np.add.at(counts, (rows, columns), 1)
    csr = nd.sparse.csr_matrix((np.ones(len(rows), "float32"), (rows, columns)), shape=(300, 400))
    assert_same(csr.tostype("default"), counts)
    lists = [columns[rows == row] for row in range(300)]
    first_left = nd.topk(nd.zeros((300, 400)), exclude=lists, dtype="int64")
    assert_same(first_left[:, 0], (counts == 0).argmax(1))
