"""PyTorch's own samples of its operators, with every tensor wide.

MXPOOL_TEST_ALL=1 takes all samples in four dtypes, and the default a few in float32.
"""

import collections
import itertools
import os
import warnings
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from lazy_support import as_lazy, as_plain, eagerly, is_lazy, wide_from
from mxpool._wide.cells import Cell

pytest.importorskip("expecttest")
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.filterwarnings("ignore")

ALL = bool(os.environ.get("MXPOOL_TEST_ALL"))
DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int64] if ALL else [torch.float32]
MOST_SAMPLES = 40 if ALL else 4
TOLERANCE = {torch.float32: 2e-4, torch.float64: 1e-7, torch.bfloat16: 6e-2, torch.float16: 1e-2}
# Their values are whatever the memory held.
UNSET = ("empty", "new_empty", "resize_")
# Their kernels read a tensor's memory without any operator, in some of the samples.
UNSERVED = ("tensor_split", "matrix_exp", "quantile", "nanquantile")
# PyTorch leaves the order of ties open, and narrow dtypes have many.
UNSTABLE = ("topk", "sort", "msort", "argsort")
stayed_lazy = collections.defaultdict(list)


def some(samples):
    samples = list(itertools.islice(samples, 200))
    return samples[:: len(samples) // MOST_SAMPLES + 1]


def outcome(function, sample, convert):
    """The results, the inputs afterwards and their gradients, or else the error."""
    made = {}
    given = tree_map_only(
        torch.Tensor,
        lambda each: made.setdefault(id(each), convert(each)),
        (sample.input, sample.args, sample.kwargs),
    )
    torch.manual_seed(0)
    try:
        results = function(given[0], *given[1], **given[2])
        ends = [each for each in tree_leaves(results) if getattr(each, "requires_grad", False)]
        leaves = [each for each in made.values() if each.requires_grad and each.is_leaf]
        ends = tree_leaves(sample.output_process_fn_grad(results)) if ends else []
        ends = [x for x in ends if getattr(x, "requires_grad", False) and x.layout == torch.strided]
        sent = [torch.randn(each.shape, dtype=each.dtype) for each in ends]
        gradients = ends and leaves and torch.autograd.grad(ends, leaves, sent, allow_unused=True)
        return [(each, as_plain(each)) for each in tree_leaves((results, gradients, given))]
    except Exception as error:
        return error


def copied(plain):
    """With the same strides and offset, as as_lazy gives."""
    if not plain.is_cpu:
        return plain
    if plain.layout != torch.strided or plain.is_conj() or plain.is_quantized or not plain.numel():
        return plain.detach().clone().requires_grad_(plain.requires_grad)
    twin = torch.empty(0, dtype=plain.dtype)
    twin.set_(plain.untyped_storage().clone(), plain.storage_offset(), plain.shape, plain.stride())
    return twin.requires_grad_(plain.requires_grad)


def assert_same(found, expected, op, sample, num_results):
    if isinstance(found, Exception) and not isinstance(expected, Exception):
        if op.name in UNSERVED and "--eager" in str(found):
            return
        raise AssertionError(f"{sample.summary()}: {found}") from found
    if isinstance(expected, Exception):
        assert (type(found), str(found)) == (type(expected), str(expected)), sample.summary()
        return
    assert len(found) == len(expected)
    for number, ((tensor, values), (wanted, _)) in enumerate(zip(found, expected, strict=True)):
        if not isinstance(wanted, torch.Tensor):
            assert tensor == wanted or tensor != tensor
            continue
        where = f"{sample.summary()}, value {number}"
        assert (tensor.shape, tensor.dtype) == (wanted.shape, wanted.dtype), where
        if wanted.layout == torch.strided and wanted.numel() and number < num_results:
            long = [axis for axis, length in enumerate(wanted.shape) if length > 1]
            assert [tensor.stride(a) for a in long] == [wanted.stride(a) for a in long], where
        if op.name.startswith(UNSET):
            continue
        tolerance = TOLERANCE.get(wanted.dtype.to_real(), 0)
        torch.testing.assert_close(
            values.detach(),
            wanted.detach(),
            rtol=tolerance,
            atol=tolerance * 10,
            equal_nan=True,
            msg=lambda text, where=where: f"{where}: {text}",
        )


def compare(op, function, sample, convert=as_lazy):
    """Gives whether all floats stayed lazy."""
    with eagerly():
        expected = outcome(function, sample, copied)
        forward = outcome(function, sample, lambda each: copied(each).detach())
    with (
        wide_from(0),
        mock.patch.object(Cell, "store", autospec=True, side_effect=Cell.store) as store,
    ):
        found = outcome(function, sample, lambda each: convert(copied(each)))
    inputs = len(tree_leaves((sample.input, sample.args, sample.kwargs)))
    assert_same(found, expected, op, sample, len(forward) - inputs if type(forward) is list else 0)
    return not any(each.args[0].dtype.is_floating_point for each in store.call_args_list)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        pytest.param(op, dtype, id=f"{op.full_name}-{dtype}")
        for op, dtype in itertools.product(op_db, DTYPES)
        if dtype in op.supported_dtypes("cpu")
        if op.name not in UNSTABLE or dtype in (torch.float32, torch.float64)
    ],
)
def test_an_operator_gives_what_it_gives_eagerly(op, dtype):
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    with eagerly():
        samples = some(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    for sample in samples:
        kept, first = compare(op, op, sample), next(iter(tree_leaves(sample.input)), None)
        if (
            dtype == torch.float32
            and torch.is_tensor(first)
            and first.dim() > 1
            and first.numel() > 1
        ):
            stayed_lazy[op.full_name].append(kept)
        without = sample.transform(lambda each: each.detach() if torch.is_tensor(each) else each)
        if op.inplace_variant is not None:
            compare(op, op.inplace_variant, without)
        # Here no dispatch key tells that a product is one of a kernel's own steps.
        with torch.inference_mode():
            compare(op, op, without, convert=lambda each: each)
            compare(op, op, without)


@pytest.mark.parametrize(
    "op", [pytest.param(op, id=op.full_name) for op in op_db if op.error_inputs_func]
)
def test_an_operator_has_its_own_errors(op):
    with eagerly():
        samples = some(each.sample_input for each in op.error_inputs("cpu"))
    for sample in samples:
        if "out" not in sample.kwargs:  # a lazy output may overlap the inputs
            compare(op, op, sample)


def test_the_usual_operators_stay_lazy():
    if len(stayed_lazy) < 100:
        pytest.skip("it counts what the tests above saw")
    kept = {name for name, samples in stayed_lazy.items() if all(samples)}
    print(f"{len(kept)} of {len(stayed_lazy)} operators stay lazy; not", *stayed_lazy.keys() - kept)
    usual = "add sum mean softmax log_softmax topk sort matmul where cumsum masked_fill"
    assert set(usual.split()) <= kept
    assert len(kept) > len(stayed_lazy) / 2
    assert is_lazy(as_lazy(torch.ones(3)))
