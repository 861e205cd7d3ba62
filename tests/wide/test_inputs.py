"""A lazy tensor shows its inputs as they were when it was made, or reading it raises."""

import gc
import json
import pickle
import threading

import numpy as np
import pytest
import torch

import mxpool as mx
from mxpool.plugins.torch import is_lazy

MiB = 1 << 20
BUDGET = 32 * MiB
WIDTH = 16
# An input of up to a 32nd of the budget is copied, and a larger one is read where it lies.
SMALL, LARGE = 8192, 32768
STALE = r"input of shape .* has been written to.*--eager"


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    import torch._dynamo  # noqa: F401  the optimisers import its many objects

    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _small_budget(budget):
    gc.collect()  # an earlier test's tensors would make room when they go
    budget(BUDGET)


def integers(*shape, seed=0):
    """Their products are exact. None is 0, so every write shows."""
    return np.random.default_rng(seed).integers(1, 8, shape).astype(np.float32)


def in_use():
    return mx.storage.stats(mx.cpu()).in_use


def all_but(size):
    return torch.empty(BUDGET - in_use() - size, dtype=torch.uint8)


def full_budget():
    """Leaves enough for a read, but not for a copy of a large input."""
    return all_but(3 * MiB // 2)


class Product:
    """Lazy scores of `items`, and NumPy's values for them."""

    def __init__(self, items):
        self.queries, self.items = (
            integers(256, WIDTH, seed=1),
            items.detach().clone().numpy().copy(),
        )
        self.scores = torch.tensor(self.queries) @ items.T
        assert is_lazy(self.scores)

    def assert_as_made(self):
        assert is_lazy(self.scores)
        scores = self.scores.detach()
        np.testing.assert_array_equal(scores[3].numpy(), self.items @ self.queries[3])
        np.testing.assert_array_equal(scores.sum(0).numpy(), self.items @ self.queries.sum(0))

    def assert_as_made_or_refused(self):
        try:
            self.assert_as_made()
        except RuntimeError:
            with pytest.raises(RuntimeError, match=STALE):
                self.assert_as_made()


def in_a_thread(items):
    thread = threading.Thread(target=items.neg_)
    thread.start()
    thread.join()


def in_inference_mode(items):
    with torch.inference_mode():
        items.neg_()


def as_lazy_result(items):
    ones = torch.ones(len(items), 1) @ torch.ones(1, 256)
    torch.mm(ones, torch.ones(256, WIDTH), out=items)


# PyTorch makes these writes, or gives out the memory for them, after the product.
WRITES = {
    "in place": lambda x: x.mul_(2),
    "one element": lambda x: x.__setitem__((-1, -1), 9),
    "a view": lambda x: x.T[2, 5:9].zero_(),
    "indexed": lambda x: x.index_fill_(0, torch.tensor([7]), 0),
    "two rows swapped": lambda x: x.__setitem__([0, 1], x[[1, 0]]),
    "out": lambda x: torch.add(x, 1, out=x),
    "out of a lazy tensor": as_lazy_result,
    "random": lambda x: x.normal_(),
    "data": lambda x: x.data.add_(1),
    "bits": lambda x: x.view(torch.int32).bitwise_xor_(1 << 22),
    "foreach": lambda x: torch._foreach_mul_([x], 2),
    "storage": lambda x: x.untyped_storage().fill_(0),
    "numpy": lambda x: x.numpy().fill(0),
    "asarray": lambda x: np.asarray(x[5:]).fill(0),
    "dlpack": lambda x: torch.from_dlpack(x).zero_(),
    "shared memory": lambda x: x.share_memory_().zero_(),
    "a thread": in_a_thread,
    "inference mode": in_inference_mode,
}


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize("write", WRITES)
def test_a_later_write_does_not_show(write, rows):
    items = torch.tensor(integers(rows, WIDTH))
    product = Product(items)
    WRITES[write](items)
    assert not np.array_equal(items.numpy(), product.items)
    product.assert_as_made()


@pytest.mark.parametrize("write", ["in place", "data", "numpy"])
def test_a_small_input_needs_no_room_at_the_write(write):
    items = torch.tensor(integers(SMALL, WIDTH))
    product = Product(items)
    ballast = all_but(MiB // 4)
    WRITES[write](items)
    del ballast
    product.assert_as_made()


@pytest.mark.parametrize(
    "write", ["in place", "one element", "two rows swapped", "out", "data", "foreach", "numpy"]
)
def test_without_room_the_write_is_made_and_a_read_raises(write):
    items = torch.tensor(integers(LARGE, WIDTH))
    product = Product(items)
    ballast = full_budget()
    WRITES[write](items)
    del ballast
    assert not np.array_equal(items.numpy(), product.items)
    with pytest.raises(RuntimeError, match=STALE):
        product.assert_as_made()


READS = {
    "an element": lambda s: s[0, 0].item(),
    "a reduction": lambda s: (s / 2).logsumexp(1),
    "topk": lambda s: s.topk(3),
    "a product": lambda s: s @ torch.ones(LARGE),
    "an unknown operator": lambda s: torch.fft.rfft(s[:2]),
    "numpy": lambda s: s[0].numpy(),
    "tolist": lambda s: s[0].tolist(),
    "printing": str,
    "pickling": lambda s: pickle.dumps(s[0]),
}


@pytest.mark.parametrize("read", READS)
def test_every_read_of_a_lost_input_raises(read):
    items = torch.tensor(integers(LARGE, WIDTH))
    product = Product(items)
    ballast = full_budget()
    items.neg_()
    del ballast
    with pytest.raises(RuntimeError, match=STALE):
        READS[read](product.scores)


def from_numpy(values):
    return torch.from_numpy(values), values


def through_numpy(values):
    items = torch.tensor(values)
    return items, items.numpy()


def from_dlpack(values):
    return torch.from_dlpack(values), values


def from_buffer(values):
    return torch.frombuffer(values, dtype=torch.float32).view(values.shape), values


def from_numpy_twice(values):
    return torch.from_numpy(values), torch.from_numpy(values)


ALIASES = [from_numpy, through_numpy, from_dlpack, from_buffer, from_numpy_twice]


@pytest.mark.parametrize("pair", ALIASES)
def test_a_small_input_is_safe_from_an_earlier_alias(pair):
    items, alias = pair(integers(SMALL, WIDTH))
    product = Product(items)
    alias[-1, -1] = 9
    assert items[-1, -1] == 9
    product.assert_as_made()


@pytest.mark.parametrize("is_spared_later", [False, True])
@pytest.mark.parametrize("pair", ALIASES)
def test_a_write_that_pytorch_cannot_see_never_shows(pair, is_spared_later):
    items, alias = pair(integers(LARGE, WIDTH))
    product = Product(items)
    product.assert_as_made()
    alias[-1, -1] = 9
    if is_spared_later:
        items.add_(0)
    assert items[-1, -1] == 9
    product.assert_as_made_or_refused()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__([0, 1], x[[1, 0]]),
        lambda x: x.__setitem__(slice(None), np.roll(x, 1024, 0)),
        lambda x: np.negative(x, out=x),
        lambda x: np.negative(x[::512, 0], out=x[::512, 0]),
    ],
    ids=["swap", "rotation", "all signs", "some signs"],
)
def test_a_write_that_keeps_sums_of_the_bits_is_noticed(write):
    items, alias = from_numpy(integers(LARGE, WIDTH))
    product = Product(items)
    write(alias)
    product.assert_as_made_or_refused()


def test_an_alias_still_shares_writes_both_ways():
    items, alias = through_numpy(integers(LARGE, WIDTH))
    product = Product(items)
    items[0, 0] = 20
    alias[1, 1] = 30
    assert (alias[0, 0], items[1, 1]) == (20, 30)
    product.assert_as_made()


VIEWS = {
    "rows": lambda base: base[100 : 100 + LARGE],
    "every other row": lambda base: base[::2],
    "columns": lambda base: base.view(LARGE, -1)[:, 3 : 3 + WIDTH],
    "transposed": lambda base: base.view(-1, LARGE)[:WIDTH].T,
    "expanded": lambda base: base[:1].expand(LARGE, WIDTH),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_write_to_the_base_of_an_input_does_not_show(view):
    base = torch.tensor(integers(2 * LARGE, WIDTH))
    product = Product(VIEWS[view](base))
    base.neg_()
    product.assert_as_made()


@pytest.mark.parametrize("rows", [SMALL, LARGE])
def test_each_tensor_shows_the_input_of_its_own_time(rows):
    items, products = torch.tensor(integers(rows, WIDTH)), []
    for _ in range(3):
        products.append(Product(items))
        items.add_(1)
    for product in products:
        product.assert_as_made()


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.untyped_storage().resize_(0),
        lambda x: x.untyped_storage().resize_(64),
        lambda x: x.untyped_storage().resize_(0).resize_(x.nbytes).fill_(0),
        lambda x: x.resize_(2 * len(x), WIDTH).zero_(),
        lambda x: x.resize_(3).zero_(),
        lambda x: x.set_(torch.zeros(3)),
        lambda x: x.t_(),
        lambda x: setattr(x, "data", torch.zeros(x.shape)),
    ],
    ids=["freed", "cut", "renewed", "grown", "shrunk", "set_", "t_", "data"],
)
def test_an_input_may_get_other_memory_or_another_shape(change, rows):
    items = torch.tensor(integers(rows, WIDTH))
    product = Product(items)
    change(items)
    if rows == LARGE and items.untyped_storage().nbytes() < items.nbytes:
        product.assert_as_made_or_refused()
    else:
        product.assert_as_made()


OPTIMISERS = {
    "SGD": lambda p: torch.optim.SGD(p, lr=1, foreach=False),
    "SGD foreach": lambda p: torch.optim.SGD(p, lr=1, momentum=0.9, foreach=True),
    "SGD fused": lambda p: torch.optim.SGD(p, lr=1, fused=True),
    "AdamW": lambda p: torch.optim.AdamW(p, lr=1, foreach=False),
    "AdamW foreach": lambda p: torch.optim.AdamW(p, lr=1, foreach=True),
    "AdamW fused": lambda p: torch.optim.AdamW(p, lr=1, fused=True),
}


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_logits_outlive_the_optimisers_step(optimiser, rows):
    weight = torch.tensor(integers(rows, WIDTH), requires_grad=True)
    product = Product(weight)
    product.scores.sum().backward()
    OPTIMISERS[optimiser]([weight]).step()
    assert (weight.detach().numpy() != product.items).all()
    product.assert_as_made()


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize(
    "change",
    [
        lambda head, state: head.load_state_dict(state),
        lambda head, state: head.load_state_dict(state, assign=True),
        lambda head, state: head.reset_parameters(),
        lambda head, state: head.bfloat16(),
    ],
    ids=["load_state_dict", "assign", "reset_parameters", "bfloat16"],
)
def test_logits_outlive_their_modules_weights(change, rows):
    head = torch.nn.Linear(WIDTH, rows)
    hidden = np.random.default_rng(0).normal(size=(256, WIDTH)).astype(np.float32)
    state = {name: each.numpy(force=True).copy() for name, each in head.state_dict().items()}
    logits = head(torch.tensor(hidden))
    change(head, {name: torch.zeros(each.shape) for name, each in state.items()})
    assert is_lazy(logits)
    expected = state["weight"] @ hidden[9] + state["bias"]
    np.testing.assert_allclose(logits[9].tolist(), expected, atol=1e-5)


def test_ids_masks_and_later_operands_are_inputs_too():
    table, ids = integers(10, LARGE), np.arange(256) % 10
    mask, scale, entries = np.arange(LARGE) % 3 == 0, integers(256, 1), integers(256)
    inputs = [torch.tensor(each) for each in (table, ids, mask, scale, entries, np.float32(3))]
    rows = torch.nn.functional.embedding(inputs[1], inputs[0])
    rows = rows.masked_fill(inputs[2], -1) * inputs[3] + inputs[5]
    rows[:, 4] = inputs[4]
    for each in inputs:
        each.zero_()
    expected = np.where(mask, -1, table[ids[17]]) * scale[17] + 3
    expected[4] = entries[17]
    assert is_lazy(rows)
    assert rows[17].tolist() == expected.tolist()


def test_a_result_that_was_read_is_not_the_tensors_own():
    product = Product(torch.tensor(integers(SMALL, WIDTH)))
    product.scores[3].clone().zero_()
    product.scores.sum(0).zero_()
    product.scores[[3]].zero_()
    product.assert_as_made()


def test_a_write_to_a_lazy_input_does_not_show():
    product = Product(torch.tensor(integers(SMALL, WIDTH)))
    source, product.scores = product.scores, product.scores * 1
    source[3] = 0
    source.mul_(2)
    product.assert_as_made()


def test_a_write_to_a_lazy_input_that_was_stored_since_does_not_show():
    product = Product(torch.tensor(integers(SMALL, WIDTH)))
    source, product.scores = product.scores, product.scores * 1
    source.numpy().fill(0)
    product.assert_as_made()


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize("offset", [1, 2, 4])
def test_mapped_weights_may_lie_at_any_address(tmp_path, offset, rows):
    (tmp_path / "weights").write_bytes(bytes(offset) + integers(rows, WIDTH).tobytes())
    mapping = np.memmap(tmp_path / "weights", mode="c")
    items = torch.frombuffer(mapping, dtype=torch.float32, offset=offset).view(rows, WIDTH)
    assert items.data_ptr() % 8 == offset
    product = Product(items)
    product.assert_as_made()
    items.zero_()
    product.assert_as_made()


@pytest.mark.parametrize("rows", [SMALL, LARGE])
def test_weights_from_safetensors(tmp_path, rows):
    files = pytest.importorskip("safetensors.torch")
    values = integers(rows, WIDTH)
    entry = {"dtype": "F32", "shape": values.shape, "data_offsets": [0, values.nbytes]}
    header = json.dumps({"items": entry}).encode().ljust(101)  # older writers did not align it
    (tmp_path / "weights").write_bytes(
        len(header).to_bytes(8, "little") + header + values.tobytes()
    )
    items = files.load_file(tmp_path / "weights")["items"]
    product = Product(items)
    items.zero_()
    product.assert_as_made()


def test_a_file_that_changes_under_its_mapping_never_shows(tmp_path):
    integers(LARGE, WIDTH).tofile(tmp_path / "weights")
    items = torch.from_file(str(tmp_path / "weights"), shared=True, size=LARGE * WIDTH)
    product = Product(items.view(LARGE, WIDTH))
    with open(tmp_path / "weights", "r+b") as file:
        file.write(bytes(4))
    assert items[0] == 0
    product.assert_as_made_or_refused()


def test_a_large_input_is_not_copied_until_it_is_written():
    items = torch.tensor(integers(LARGE, WIDTH))
    before = in_use()
    product = Product(items)
    product.assert_as_made()
    items.sum(), items.clone(), items + 1
    assert in_use() - before < items.nbytes / 2
    items.neg_()
    assert in_use() - before >= items.nbytes


@pytest.mark.parametrize("rows", [SMALL, LARGE])
def test_inputs_and_their_copies_are_freed_with_the_tensor(rows):
    before = in_use()
    items = torch.ones(rows, WIDTH)
    gc.disable()
    try:
        scores = torch.ones(256, WIDTH) @ items.T
        items.neg_()
        assert scores[0, 0] == WIDTH
        del scores, items
        assert in_use() == before
    finally:
        gc.enable()


def test_a_spare_copy_gives_way_to_an_allocation():
    items = torch.tensor(integers(LARGE, WIDTH))
    product = Product(items)
    size = BUDGET - in_use() - items.nbytes // 2
    items.neg_()
    assert in_use() + size > BUDGET
    torch.empty(size, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match=STALE):
        product.assert_as_made()


def test_a_spare_copy_of_an_unchanged_input_gives_way_and_nothing_is_lost():
    items = torch.tensor(integers(LARGE, WIDTH))
    product = Product(items)
    size = BUDGET - in_use() - items.nbytes // 2
    items.numpy()
    assert in_use() + size > BUDGET
    torch.empty(size, dtype=torch.uint8)
    product.assert_as_made()
    items.neg_()
    product.assert_as_made()


def test_logits_kept_from_every_step_do_not_fill_the_budget():
    items, products = torch.tensor(integers(LARGE, WIDTH)), []
    queries = torch.ones(256, WIDTH)
    for _ in range(2 * BUDGET // items.nbytes):
        products.append(queries @ items.T)
        items.add_(1)
    assert torch.ones(BUDGET // 2, dtype=torch.uint8).all()
    assert all(map(is_lazy, products))


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_an_input_may_be_swapped_with_another_tensor(rows, is_transposed):
    """Modules convert and load their parameters so, if torch.__future__ asks for it."""
    items = torch.ones(rows, WIDTH)
    queries = torch.ones(256, WIDTH)
    scores = queries @ items.T if is_transposed else items @ queries.T
    torch.utils.swap_tensors(items, torch.zeros(rows, WIDTH))
    assert is_lazy(scores)
    assert scores[5, 5] == WIDTH


def test_a_backward_pass_after_a_write_has_pytorchs_error():
    hidden = torch.ones(256, WIDTH, requires_grad=True)
    items = torch.tensor(integers(LARGE, WIDTH))
    loss = (hidden @ items.T).logsumexp(1).sum()
    items.neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
