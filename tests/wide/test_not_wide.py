"""A tensor that is not wide is PyTorch's own, with the same bits."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from lazy_support import eagerly
from mxpool.plugins.torch import is_lazy
from stock_support import (
    CLASSES,
    ROWS,
    assert_as_stock,
    operands,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("just_wide")


NOT_WIDE = {
    "an eighth of the budget": lambda r: r(256, 8) @ r(8, 8192),
    "twice the inputs": lambda r: r(2, 1) * r(1_100_000),
    "a square product": lambda r: r(40_000, 64) @ r(64, 64),
    "a bias": lambda r: F.linear(r(40_000, 64), r(64, 64), r(64)),
    "a lookup": lambda r: F.embedding(torch.arange(40_000), r(40_000, 64)),
    "indexing": lambda r: r(30_000, 64)[torch.arange(40_000) % 30_000],
    "a sum of equals": lambda r: r(1500, 1500).T + r(1500, 1500),
    "a row added": lambda r: r(1500, 1500) + r(1500),
    "half precision": lambda r: r(2100, 1).half() * r(1500).half(),
    "a mask": lambda r: r(2100, 1) > r(2100),
    "distances": lambda r: torch.cdist(r(256, 8), r(8000, 8)),
    "zeros": lambda r: torch.zeros(2000, 2000),
    "an expansion": lambda r: r(2000).expand(2000, 2000),
    "a convolution": lambda r: F.conv1d(r(1, 1, 9000), r(256, 1, 3)),
}


@pytest.mark.parametrize("case", NOT_WIDE)
def test_a_tensor_that_is_not_wide_keeps_its_type_and_bits(case):
    def run():
        torch.manual_seed(0)
        return NOT_WIDE[case](torch.rand)

    with eagerly():
        expected = run()
    found = run()
    assert type(found) is torch.Tensor
    assert_close(found, expected, rtol=0, atol=0, check_stride=True)


def test_training_with_no_wide_tensor_keeps_its_bits():
    def program(*_):
        layers = torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 8)
        model = torch.nn.Sequential(*layers)
        loss = model(torch.rand(20_000, 64)).amax(1).mean()
        return with_gradients(loss, *model.parameters())

    assert_as_stock(program, tolerance=0)


def test_a_parameter_with_the_shape_of_a_lazy_tensor_is_trained_as_usual():
    def program(h, w, y):
        (h @ w.T).sum()
        parameter = torch.zeros(ROWS, CLASSES, requires_grad=True)
        parameter[:, 3].sum().backward()
        norm = torch.nn.utils.clip_grad_norm_([parameter], 1.0, foreach=True)
        torch.optim.SGD([parameter], lr=1, fused=True).step()
        return norm, parameter.sum(0)

    assert_as_stock(program)


def test_small_results_of_a_lazy_tensor_are_plain():
    hidden, weight, targets = operands()
    scores = hidden @ weight.T
    loss, gradients = with_gradients(F.cross_entropy(scores, targets), hidden, weight)
    results = [loss, *gradients, *scores.topk(3), scores.sum(1), scores[3] + 1, scores @ weight]
    assert {type(each) for each in results} == {torch.Tensor}


@pytest.mark.parametrize("rows", [80, 120, 140])
def test_a_loss_is_lazy_from_about_as_many_rows_as_the_depth(rows, budget):
    """Stored, these scores and their gradients would not fit."""

    def program():
        torch.manual_seed(0)
        hidden, weight = (torch.randn(n, 64, requires_grad=True) for n in (rows, 40_000))
        scores = F.linear(hidden, weight)
        loss = F.cross_entropy(scores, torch.arange(rows))
        return is_lazy(scores), loss, torch.autograd.grad(loss, (hidden, weight))[0]

    budget("1GiB")
    with eagerly():
        expected = program()
    budget("64MiB")
    found = program()
    assert found[0]
    assert_close(found[1:], expected[1:], rtol=1e-4, atol=1e-5)
