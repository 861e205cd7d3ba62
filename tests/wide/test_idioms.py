"""Programs as people write them, whose scores are several times the budget."""

import math

import pytest
import torch
from torch.nn import functional

import mxpool as mx
from lazy_support import as_plain, eagerly, is_lazy, peak_during

N, MiB = 2400, 1 << 20
ROWS = torch.arange(N)
LABELS = ROWS * 7 % 50


def masked_in_turn(s):
    for row in range(0, N, 20):
        s[row][[1, row]] = -math.inf
        yield s[row].topk(3).values


def with_view_updated(s):
    s[:, 1::2] += 0.5
    return s.topk(3).values


IDIOMS = {
    "diag": lambda s: s.diag().sum() + s.trace(),
    "eye": lambda s: functional.cross_entropy(s - 1e9 * torch.eye(N), ROWS.roll(1)),
    "one_hot": lambda s: (functional.one_hot(LABELS, N) * s.log_softmax(1)).sum(1),
    "repeat": lambda s: (s - s[:1].repeat(N, 1)).amax(1),
    "triu": lambda s: s[torch.triu(LABELS[:, None] == LABELS, 1)].mean(),
    "slices in turn": lambda s: torch.stack([r.logsumexp(-1) for r in s.view(4, -1, N)]),
    "rows in turn": lambda s: torch.stack(list(masked_in_turn(s.detach()))),
    "a view updated": with_view_updated,
    "down the columns": lambda s: s.detach().abs().cumsum(0).mean(1),
    "across sorted rows": lambda s: s.detach().sort(1).values.mean(0),
}


def step(idiom):
    x = torch.randn(N, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    scores = x @ x.flip(0).T
    result = idiom(scores)
    if result.requires_grad:
        result.sum().backward()
    return is_lazy(scores), as_plain(result).detach(), x.grad


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_runs_in_tiles(name, budget):
    with eagerly():
        expected = step(IDIOMS[name])
    budget(mx.storage.stats(mx.cpu()).in_use + 16 * MiB)
    found = step(IDIOMS[name])
    assert found[0]
    torch.testing.assert_close(found[1:], expected[1:], rtol=1e-3, atol=1e-3)


def test_ranks_by_sorting_twice_sort_each_row_twice(budget):
    a, b = torch.randn(300, 16), torch.randn(16, 9000)
    budget(mx.storage.stats(mx.cpu()).in_use + 8 * MiB)
    scores, before = a @ b, mx._core.arithmetic_done()
    ranks = scores.argsort(1).argsort(1)[:, 5] + 0
    assert mx._core.arithmetic_done() - before < 2 * 16 * scores.numel()
    assert (ranks == (scores < scores[:, 5:6]).sum(1)).float().mean() > 0.99


def test_a_tensor_that_is_read_again_and_again_is_computed_only_a_few_times(budget):
    x, vector = torch.randn(N, 32), torch.randn(N)
    budget(mx.storage.stats(mx.cpu()).in_use + 96 * MiB)
    kernel, before = x @ x.T, mx._core.arithmetic_done()
    results = [kernel @ vector for _ in range(100)]
    assert mx._core.arithmetic_done() - before < (13 * 32 + 100) * kernel.numel()
    assert torch.equal(results[0], results[-1])
    assert peak_during(lambda: torch.ones(85 * MiB, dtype=torch.uint8).all())[0]
    assert is_lazy(kernel)
    assert torch.equal(results[0], kernel @ vector)


def test_a_loss_takes_four_products(budget):
    x, layer = torch.randn(512, 64, requires_grad=True), torch.nn.Linear(64, 20_000)
    budget(mx.storage.stats(mx.cpu()).in_use + 32 * MiB)
    before = mx._core.arithmetic_done()
    functional.cross_entropy(layer(x), ROWS[:512]).backward()
    # The scores twice. The two gradients are taken from those tiles, and are not counted here.
    assert 2 <= (mx._core.arithmetic_done() - before) / (512 * 64 * 20_000) < 2.5
    assert not any(is_lazy(each.grad) for each in (x, layer.weight, layer.bias))


def test_what_could_never_fit_is_lazy_even_beside_a_large_input(budget):
    queries, items = torch.randn(100, 64), torch.randn(100_000, 64)
    budget(mx.storage.stats(mx.cpu()).in_use + 8 * MiB)
    best = (queries @ items.T / 2).topk(1).indices
    assert best[0] == (items @ queries[0]).argmax()


@pytest.mark.parametrize("free", [7, 24], ids=["no room for a spare", "room"])
def test_a_table_may_take_the_sums_of_its_own_rows(free, budget):
    table = torch.randn(8192, 128)
    sources, targets = torch.randint(8192, (2, 100_000))
    with eagerly():
        expected = table.index_add(0, targets, table[sources])
    budget(mx.storage.stats(mx.cpu()).in_use + free * MiB)
    messages = table[sources]
    assert is_lazy(messages)
    table.index_add_(0, targets, messages)
    budget("1GiB")
    torch.testing.assert_close(table, expected, rtol=1e-4, atol=1e-4)
