"""Each way out of a lazy tensor gives what a plain one would, or raises and names --eager."""

import copy
import ctypes
import gc
import inspect
import io
import pickle

import numpy as np
import pytest
import torch
from torch.utils.dlpack import to_dlpack

import mxpool as mx
from lazy_support import eagerly, peak_during
from mxpool.plugins.torch import explain, is_lazy

MiB = 1 << 20
ROWS = 256
FITS, TOO_MANY = 6000, 100_000  # columns, for 6 MiB and 98 MiB
QUERIES = np.random.default_rng(0).integers(-3, 4, (ROWS, 4)).astype(np.float32)
ITEMS = np.random.default_rng(1).integers(-3, 4, (4, TOO_MANY)).astype(np.float32)
EXPECTED = QUERIES @ ITEMS[:, :FITS]


@pytest.fixture(autouse=True)
def _small_budget(budget):
    if mx.storage.stats(mx.cpu()).in_use > 12 * MiB:
        gc.collect()  # the traceback of an error holds its tensors
    budget(32 * MiB)


def product(columns=FITS, requires_grad=False):
    return torch.tensor(QUERIES, requires_grad=requires_grad) @ torch.tensor(ITEMS[:, :columns])


def scores(columns=FITS, requires_grad=False):
    result = product(columns, requires_grad)
    assert is_lazy(result)
    return result


def assert_holds(tensor, expected):
    """By operators, which are not among the ways under test."""
    assert torch.equal(tensor, torch.tensor(expected))


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=not options)


def by_safetensors(tensor):
    files = pytest.importorskip("safetensors.torch")
    return files.load(files.save({"scores": tensor.contiguous()}))["scores"].numpy()


def at_address(tensor):
    tensor = tensor.contiguous()
    content = ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
    return np.frombuffer(content, np.float32).reshape(tensor.shape)


SHARING = {
    "numpy": lambda x: x.numpy(),
    "numpy by force": lambda x: x.numpy(force=True),
    "asarray": np.asarray,
    "numpy's from_dlpack": np.from_dlpack,
    "torch's from_dlpack": lambda x: torch.from_dlpack(x).numpy(),
}
WAYS = SHARING | {
    "tolist": lambda x: np.array(x.tolist(), np.float32),
    "a NumPy function": lambda x: np.stack([x, x])[1],
    "save": lambda x: saved(x).numpy(),
    "save in the old format": lambda x: saved(x, _use_new_zipfile_serialization=False).numpy(),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).numpy(),
    "copy": lambda x: copy.copy(x).numpy(),
    "deepcopy": lambda x: copy.deepcopy(x).numpy(),
    "safetensors": by_safetensors,
    "data_ptr": at_address,
    "mxpool": lambda x: mx.nd.array(x).asnumpy(),
}
# NumPy's indices mean the same.
PARTS = {
    "a row": np.s_[7],
    "a column": np.s_[:, 9],
    "a block": np.s_[3:40:2, 5:900:3],
    "an element": np.s_[2:3, 4],
}


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_tensor_that_fits_comes_out_whole(way, is_transposed):
    tensor, expected = (scores().T, EXPECTED.T) if is_transposed else (scores(), EXPECTED)
    np.testing.assert_array_equal(WAYS[way](tensor), expected, strict=True)
    assert_holds(tensor, expected)


# safetensors asks for the storage, which is the whole tensor's.
@pytest.mark.parametrize("way", [name for name in WAYS if name != "safetensors"])
def test_parts_of_a_tensor_that_does_not_fit_come_out(way):
    tensor = scores(TOO_MANY)[:, :FITS]
    for part in PARTS.values():
        np.testing.assert_array_equal(WAYS[way](tensor[part]), EXPECTED[part], strict=True)
    assert is_lazy(tensor)


@pytest.mark.parametrize("way", [name for name in WAYS if name != "deepcopy"])
def test_a_tensor_that_does_not_fit_is_refused_and_can_still_be_read(way):
    tensor = scores(TOO_MANY)
    with pytest.raises(torch.OutOfMemoryError, match=r"\(256, 100000\).*test_ways_out.py:\d+"):
        WAYS[way](tensor)
    assert_holds(tensor[7], QUERIES[7] @ ITEMS)


def test_the_refusal_of_an_unknown_operator_names_it_with_the_shape_and_the_line():
    tensor = scores(TOO_MANY)
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(torch.OutOfMemoryError) as refusal:
        torch.linalg.qr(tensor)
    first = str(refusal.value).splitlines()[0]
    for words in ("linalg_qr", "(256, 100000)", f"test_ways_out.py:{line}", "--spill-dir"):
        assert words in first


def test_an_unknown_operator_stores_a_tensor_that_fits_with_its_views():
    tensor = scores()
    row = tensor[7]
    counts = torch.histc(tensor, 73, -36.5, 36.5)
    assert counts.tolist() == np.histogram(EXPECTED, 73, (-36.5, 36.5))[0].tolist()
    assert not is_lazy(tensor)
    assert not is_lazy(row)
    row.fill_(99)
    tensor[7, 0] = -99
    assert (tensor[7, 1], row[0]) == (99, -99)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("way", ["numpy", "torch's from_dlpack"])
def test_an_array_of_a_part_shares_writes_both_ways(way, part):
    tensor, expected, part = scores(TOO_MANY)[:, :FITS], EXPECTED.copy(), PARTS[part]
    array = SHARING[way](tensor[part])
    array += 100
    expected[part] += 100
    assert_holds(tensor.sum(0), expected.sum(0))
    tensor.mul_(2)
    np.testing.assert_array_equal(array, 2 * expected[part])
    array[...] = 5
    del array
    expected *= 2
    expected[part] = 5
    assert_holds(tensor, expected)


@pytest.mark.parametrize("way", ["numpy", "asarray", "torch's from_dlpack"])
def test_an_array_of_the_whole_shares_writes_both_ways(way):
    tensor = scores()
    row = tensor[7]
    array = SHARING[way](tensor)
    array[7, 1] = 100
    row[2] = 200
    assert (tensor[7, 1], row[1], array[7, 2]) == (100, 100, 200)


def test_arrays_that_overlap_share_writes_once_the_tensor_is_used():
    tensor = scores(TOO_MANY)
    row, column = tensor[7].numpy(), tensor[:, 9].numpy()
    row[9] = 100
    assert (tensor[7, 9].item(), column[7]) == (100, 100)


def test_writes_to_two_arrays_that_overlap_both_reach_the_tensor():
    tensor = scores(TOO_MANY)
    row, column = tensor[7].numpy(), tensor[:, 9].numpy()
    row[9] = 100
    column[0] = 200
    assert (tensor[7, 9].item(), tensor[0, 9].item()) == (100, 200)


@pytest.mark.parametrize("second", [1, 2])
def test_no_write_is_lost_when_two_arrays_change_one_element(second):
    tensor = scores(TOO_MANY)
    row, column = tensor[7].numpy(), tensor[:, 9].numpy()
    row[9] += 1
    column[7] += second
    with pytest.raises(RuntimeError, match=r"both changed one element.*--eager"):
        tensor[7, 9].item()


def test_an_array_of_a_part_still_shares_writes_after_the_whole_is_stored():
    tensor = scores()
    row = tensor[7].numpy()
    whole = tensor.numpy()
    row[0] = 100
    tensor[7, 1] = 200
    assert (whole[7, 0], row[1]) == (100, 200)


def test_an_array_outlives_its_tensor():
    row, whole = scores(TOO_MANY)[7].numpy(), scores().numpy()
    torch.full(row.shape, 99.0), torch.full(whole.shape, 99.0)  # they would reuse freed memory
    np.testing.assert_array_equal(row, QUERIES[7] @ ITEMS)
    np.testing.assert_array_equal(whole, EXPECTED)


def test_a_write_through_an_array_does_not_reach_an_earlier_result():
    tensor = scores(TOO_MANY)
    row = tensor[7].numpy()
    doubled = tensor * 2
    row[:] = 0
    assert_holds(doubled[7], 2 * QUERIES[7] @ ITEMS)


def test_arrays_of_every_row_in_turn_take_little_memory():
    tensor = scores(TOO_MANY)
    firsts, peak = peak_during(lambda: [row.numpy()[0] for row in tensor])
    assert firsts == EXPECTED[:, 0].tolist()
    assert peak < 4 * MiB


def test_an_element_is_a_number():
    element, expected = scores(TOO_MANY)[7].abs_()[3], abs(EXPECTED[7, 3].item())
    assert is_lazy(element)
    assert (element.item(), float(element), int(element), element.tolist()) == (expected,) * 4
    assert (bool(element), complex(element)) == (bool(expected), expected)
    assert f"{element:.2f} {element}" == f"{expected:.2f} {expected}"


PRINTED = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "three axes": lambda x: x.view(16, 16, -1),
    "a short row": lambda x: x[3, :10],
    "a long row": lambda x: x[3],
    "an element": lambda x: x[3, 4],
    "nothing": lambda x: x[:0],
    "fractions": lambda x: x / 7,
    "infinities": lambda x: x / 0,
    "bool": lambda x: x > 0,
    "int32": lambda x: x.int(),
    "bfloat16": lambda x: x.bfloat16(),
    "a parameter": lambda x: torch.nn.Parameter(x.detach()),
    "in a list": lambda x: [x, {"a": x[0]}],
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("form", PRINTED)
def test_printing_gives_stocks_text(form, requires_grad):
    def texts(tensor):
        shown = PRINTED[form](tensor)
        return repr(shown), str(shown), f"{shown}"

    with eagerly():
        expected = texts(product(FITS, requires_grad))
    tensor = scores(FITS, requires_grad)
    assert texts(tensor) == expected
    assert is_lazy(tensor)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.numpy(),
        lambda x: x[0].numpy(),
        lambda x: x.detach().bfloat16()[0].numpy(),
        lambda x: x.__dlpack__(),
        lambda x: x.item(),
        bool,
        copy.deepcopy,
        lambda x: f"{x:.2f}",
    ],
    ids=["grad", "grad of a row", "bfloat16", "dlpack", "item", "bool", "deepcopy", "format"],
)
def test_a_mistake_has_stocks_error(mistake):
    errors = RuntimeError, TypeError, BufferError
    with eagerly(), pytest.raises(errors) as stock:
        mistake(product(requires_grad=True))
    with pytest.raises(errors) as ours:
        mistake(scores(requires_grad=True))
    assert type(ours.value) is type(stock.value)
    assert str(ours.value)[:25] == str(stock.value)[:25]


@pytest.mark.parametrize("way", [saved, lambda x: pickle.loads(pickle.dumps(x))])
def test_what_is_loaded_is_a_plain_tensor_with_the_same_traits(way):
    tensor = scores().T.detach().requires_grad_()
    tensor.label = "own"
    loaded = way(tensor)
    assert type(loaded) is torch.Tensor
    assert (loaded.stride(), loaded.requires_grad, loaded.label) == ((1, FITS), True, "own")


def test_a_pickle_does_not_need_mxpool():
    assert b"mxpool" not in pickle.dumps(scores(TOO_MANY)[0])


@pytest.mark.parametrize("way", [copy.deepcopy, copy.copy])
def test_views_that_are_copied_together_still_share_memory(way):
    tensor = scores()
    row, whole = way([tensor[7], tensor])
    whole[7, 0] = 100
    assert row[0] == 100


def test_a_shallow_copy_shares_writes():
    tensor = scores()
    copy.copy(tensor[7]).fill_(100)
    assert tensor[7, 0] == 100


def test_a_write_to_a_shallow_copy_is_seen_by_all_or_by_none():
    row = scores()[7]
    row.tolist()
    copy.copy(row).fill_(100)
    assert row.tolist() == (row.unsqueeze(0).expand(ROWS, -1) * 1)[0].tolist()


def test_a_deep_copy_stays_lazy_and_is_its_own():
    tensor = scores(TOO_MANY)
    twin = copy.deepcopy(tensor)
    tensor[7] = 0
    twin[8] = 0
    assert is_lazy(twin)
    assert_holds(twin[7], QUERIES[7] @ ITEMS)
    assert_holds(tensor[8], QUERIES[8] @ ITEMS)


def test_the_address_of_a_part_may_be_written_to():
    tensor = scores(TOO_MANY)
    row = tensor[7]
    ctypes.memset(row.data_ptr(), 0, row.nbytes)
    assert not tensor[7].any()


def test_the_address_of_a_part_lasts_as_long_as_the_whole():
    tensor = scores()
    address = tensor[7].data_ptr()
    tensor[7, 0] = 100
    others = [torch.zeros(FITS) for _ in range(4)]
    assert address not in [each.data_ptr() for each in others]
    assert ctypes.c_float.from_address(address).value == 100


def test_addresses_tell_which_tensors_are_the_same():
    tensor, other = scores(), scores()
    assert tensor.data_ptr() == tensor.view(-1).data_ptr() != other.data_ptr()
    assert tensor[1].data_ptr() - tensor.data_ptr() == 4 * FITS
    assert tensor.untyped_storage().data_ptr() == tensor[1].untyped_storage().data_ptr()


@pytest.mark.parametrize("is_part", [False, True])
def test_a_lazy_tensor_may_become_a_parameters_data(is_part):
    parameter, part = torch.nn.Parameter(torch.zeros(3)), np.s_[7] if is_part else np.s_[:]
    tensor = scores()
    parameter.data = tensor[part]
    assert type(parameter) is torch.nn.Parameter
    assert_holds(parameter, EXPECTED[part])
    parameter.data.neg_()
    assert_holds(tensor[part], -EXPECTED[part])


def test_a_lazy_tensor_may_be_given_other_data():
    tensor = scores()
    row = tensor[7]
    tensor.data = torch.ones(3)
    assert tensor.tolist() == [1, 1, 1]
    assert_holds(row, EXPECTED[7])


def test_the_data_of_a_lazy_tensor_shares_its_writes():
    tensor = scores(TOO_MANY, requires_grad=True)
    tensor.data[7] = 100
    assert tensor[7, 5] == 100


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_a_parameter_made_of_a_lazy_tensor_is_trained(options):
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight = torch.nn.Parameter(scores())
    assert [name for name, _ in layer.named_parameters()] == ["weight"]
    layer(torch.ones(FITS)).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=2, **options).step()
    assert_holds(layer.weight, EXPECTED - 2)


@pytest.mark.parametrize(
    "way", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), torch.nn.Module.half]
)
def test_a_module_with_a_lazy_parameter_is_copied_and_converted(way):
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight = torch.nn.Parameter(scores())
    twin = way(layer)
    assert isinstance(twin.weight, torch.nn.Parameter)
    assert_holds(saved(twin.state_dict())["weight"].float(), EXPECTED)


def test_share_memory_moves_a_tensor_and_its_views():
    tensor = scores()
    row = tensor[7]
    assert not tensor.is_shared()
    assert tensor.share_memory_() is tensor
    assert row.is_shared()
    assert_holds(tensor, EXPECTED)


class Marked(torch.Tensor):
    pass


def by_set(tensor):
    return torch.empty(0).set_(tensor)


def by_swap(tensor):
    torch.utils.swap_tensors(other := torch.empty(0), tensor)
    return other


def by_assignment(tensor):
    array = np.empty(tensor.shape, np.float32)
    array[...] = tensor
    return torch.from_numpy(array)


# These reach the tensor without its methods, or take its storage.
UNDERNEATH = {
    "to_dlpack": lambda x: torch.from_dlpack(to_dlpack(x)),
    "Tensor.data_ptr": lambda x: x if torch.Tensor.data_ptr(x) > 1 << 20 else None,
    "const_data_ptr": lambda x: x if getattr(x, "const_data_ptr", x.data_ptr)() > 1 << 20 else None,
    "as_subclass": lambda x: x.as_subclass(torch.Tensor),
    "as another subclass": lambda x: x.as_subclass(Marked),
    "Tensor": torch.Tensor,
    "tensor of a list": lambda x: torch.cat([torch.tensor(list(x.flatten()[:9])), x.flatten()[9:]]),
    "asarray": lambda x: torch.asarray(x, copy=True),
    "Variable": torch.autograd.Variable,
    "Buffer": torch.nn.Buffer,
    "set_": by_set,
    "assignment to an array": by_assignment,
    "nested": lambda x: torch.nested.as_nested_tensor([x], layout=torch.jagged).unbind()[0],
    "bytes": lambda x: x.view(torch.uint8).view(torch.float32),
    "complex": lambda x: torch.view_as_real(torch.view_as_complex(x.view(-1, 2))),
    "lazy clone": torch._lazy_clone,
}


@pytest.mark.parametrize("is_part", [False, True])
@pytest.mark.parametrize("way", UNDERNEATH)
def test_a_way_that_is_not_served_names_eager(way, is_part):
    part = np.s_[7] if is_part else np.s_[:]
    tensor = scores()[part] if is_part else scores()
    try:
        outcome = (UNDERNEATH[way](tensor).flatten() + 0).numpy()
    except (RuntimeError, BufferError) as error:
        outcome = error
    if isinstance(outcome, Exception):
        assert "--eager" in str(outcome)
    else:
        np.testing.assert_array_equal(outcome, EXPECTED[part].ravel())


@pytest.mark.parametrize("way", [torch.Tensor.numpy, torch.Tensor.tolist, Marked, by_swap])
def test_what_pytorch_refuses_for_any_subclass_is_an_error_and_no_crash(way):
    with pytest.raises(RuntimeError, match="subclass|slots"):
        way(scores())


def test_questions_about_a_tensor_leave_it_lazy():
    def answers(x):
        return (
            (x.shape, x.stride(), x.storage_offset(), x.nbytes, len(x), x.is_contiguous()),
            (x.dtype, x.device, x.layout, x.type(), x.is_shared(), x.is_pinned(), x.dim_order()),
            (isinstance(x, torch.FloatTensor), torch.is_tensor(x), x.cpu() is x, x._version),
        )

    with eagerly():
        expected = answers(product()[3:].T)
    tensor = scores()[3:].T
    assert answers(tensor) == expected
    assert str(FITS) in explain(tensor)
    assert is_lazy(tensor)


STORING = {
    "untyped_storage": lambda tensor: tensor.untyped_storage(),
    "resize_": lambda tensor: tensor.resize_(tensor.numel()),
    "data": lambda tensor: setattr(torch.nn.Parameter(torch.zeros(3)), "data", tensor),
}


@pytest.mark.parametrize("way", STORING)
def test_storing_never_cuts_off_an_array_of_a_part(way):
    tensor = scores()
    row = tensor[7].numpy()
    with pytest.raises(RuntimeError, match="Copy or delete that array first"):
        STORING[way](tensor)
    row[0] = 100
    del row
    STORING[way](tensor)
    assert not is_lazy(tensor)
    assert tensor.view(EXPECTED.shape)[7, 0] == 100


def test_storing_never_cuts_off_the_address_of_a_part():
    tensor = scores()
    address = tensor[7].data_ptr()
    with pytest.raises(RuntimeError, match="--eager"):
        tensor.untyped_storage()
    ctypes.c_float.from_address(address).value = 100
    assert tensor[7, 0] == 100
