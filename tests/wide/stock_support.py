"""A small classifier whose scores are just wide, run lazily and as stock PyTorch would."""

import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import mxpool as mx
from lazy_support import eagerly, peak_during

MiB = 1 << 20
ROWS, WIDTH, CLASSES = 256, 8, 9000
SCORES = ROWS * CLASSES * 4  # bytes, which is just wide


def operands():
    hidden = torch.randn(ROWS, WIDTH, requires_grad=True)
    weight = torch.randn(CLASSES, WIDTH, requires_grad=True)
    return hidden, weight, torch.randint(CLASSES, (ROWS,))


def loss_of(hidden, weight, targets):
    return F.cross_entropy(hidden @ weight.T, targets)


def with_gradients(loss, *leaves):
    loss.backward()
    return loss, [each.grad for each in leaves]


def is_stock():
    return mx.storage.stats(mx.cpu()).budget > 64 * MiB


def assert_as_stock(program, in_tiles=False, tolerance=1e-4):
    """The program takes the operands, and gives small tensors."""

    def run():
        torch.manual_seed(0)
        return tree_map_only(torch.Tensor, torch.Tensor.detach, program(*operands()))

    with eagerly():
        expected = run()
    found, peak = peak_during(run)
    assert_close(found, expected, rtol=tolerance, atol=tolerance / 10)
    assert not in_tiles or peak < SCORES
