"""Autograd, checkpointing and autocast give their usual results beside lazy tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import mxpool as mx
from mxpool.plugins.torch import is_lazy
from stock_support import (
    CLASSES,
    WIDTH,
    MiB,
    assert_as_stock,
    is_stock,
    loss_of,
    operands,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("just_wide")


def test_the_operands_give_a_lazy_product():
    hidden, weight, _ = operands()
    assert is_lazy(hidden @ weight.T)
    assert_as_stock(lambda h, w, y: with_gradients(loss_of(h, w, y), h, w), in_tiles=True)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("place", ["inside", "result", "argument", "dropout"])
def test_activation_checkpointing(place, use_reentrant):
    def kept(function, *arguments):
        return checkpoint(function, *arguments, use_reentrant=use_reentrant)

    def program(h, w, y):
        loss = {
            "inside": lambda: kept(loss_of, h, w, y),
            "result": lambda: F.cross_entropy(kept(lambda a, b: (a @ b.T).tanh(), h, w), y),
            "argument": lambda: kept(F.cross_entropy, h @ w.T, y),
            "dropout": lambda: kept(lambda a, b: F.cross_entropy(F.dropout(a @ b.T), y), h, w),
        }[place]()
        return with_gradients(loss, h, w)

    assert_as_stock(program, in_tiles=place != "dropout")


def test_selective_checkpointing():
    def contexts():
        return torch.utils.checkpoint.create_selective_checkpoint_contexts(
            [torch.ops.aten.mm.default]
        )

    def program(h, w, y):
        loss = checkpoint(loss_of, h, w, y, use_reentrant=False, context_fn=contexts)
        return with_gradients(loss, h, w)

    assert_as_stock(program)


def gradient_penalty(h, w, y):
    (gradient,) = torch.autograd.grad(loss_of(h, w, y), h, create_graph=True)
    return with_gradients(gradient.square().sum(), h, w)


def gradient_of_the_scores(h, w, y):
    scores = h @ w.T
    of_scores, of_hidden = torch.autograd.grad(F.cross_entropy(scores, y), [scores, h])
    return of_scores[3], of_scores.stride(), of_hidden


def lazy_gradient_given(h, w, y):
    return torch.autograd.grad(h @ w.T, [h, w], (h @ w.T).detach().sigmoid() / CLASSES)


def lazy_leaf(h, w, y):
    scores = (h @ w.T).detach().requires_grad_()
    for _ in range(2):
        F.cross_entropy(scores, y).backward()
    return scores.grad[5], scores.grad.stride()


def tensor_hooks(h, w, y):
    scores, seen = h @ w.T, []
    scores.register_hook(lambda gradient: seen.append(gradient.abs().amax(1)))
    scores.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
    return with_gradients(F.cross_entropy(scores, y), h, w), seen


def module_hooks(h, w, y):
    head, seen = torch.nn.Linear(WIDTH, CLASSES), []
    head.register_forward_hook(lambda module, inputs, scores: scores / 2)
    head.register_full_backward_hook(lambda module, _, sent: seen.append(sent[0].sum(0)))
    return with_gradients(F.cross_entropy(head(h), y), h, head.weight, head.bias), seen


def saved_tensor_hooks(h, w, y):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda packed: packed):
        loss = loss_of(h, w, y)
    return with_gradients(loss, h, w)


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden, weight):
        scores = hidden @ weight.T
        context.save_for_backward(hidden, weight, scores)
        return scores.square()

    @staticmethod
    def backward(context, sent):
        hidden, weight, scores = context.saved_tensors
        return (2 * sent * scores) @ weight, (2 * sent * scores).T @ hidden


def own_function(h, w, y):
    return with_gradients(Squared.apply(h, w).mean(), h, w)


def anomaly_mode(h, w, y):
    with torch.autograd.set_detect_anomaly(True):
        return with_gradients(loss_of(h, w, y), h, w)


def inference(h, w, y):
    with torch.inference_mode():
        scores = F.linear(h, w, w[:, 0])
        scores[:, 0] = 9
        found = scores.softmax(1).topk(3).values, F.cross_entropy(scores, y)
    return found, scores.is_inference(), scores[3].is_inference(), scores[3] + 1


def made_before_inference(h, w, y):
    scores = h @ w.T
    with torch.inference_mode():
        row = scores[3]
        found = scores.logsumexp(1), row + 1, row.is_inference()
    return found, with_gradients(F.cross_entropy(scores, y), h, w)


def profiled(h, w, y):
    with torch.autograd.profiler.profile(record_shapes=True):
        return with_gradients(loss_of(h, w, y), h, w)


def default_device(h, w, y):
    with torch.device("cpu"):  # a function mode
        return with_gradients(loss_of(h, w, y), h, w)


@pytest.mark.parametrize(
    "program",
    [
        gradient_penalty,
        gradient_of_the_scores,
        lazy_gradient_given,
        lazy_leaf,
        tensor_hooks,
        module_hooks,
        saved_tensor_hooks,
        own_function,
        anomaly_mode,
        inference,
        made_before_inference,
        profiled,
        default_device,
    ],
)
def test_autograd_and_its_modes_run_in_tiles(program):
    assert_as_stock(program, in_tiles=True)


def test_a_retained_gradient_stays_lazy_over_two_passes():
    def program(h, w, y):
        scores = h @ w.T
        scores.retain_grad()
        F.cross_entropy(scores, y).backward(retain_graph=True)
        scores[:, 3].mean().backward()
        assert is_stock() or is_lazy(scores.grad)
        return scores.grad[5], h.grad, w.grad

    assert_as_stock(program)


def test_a_write_to_a_saved_lazy_tensor_has_pytorchs_error():
    hidden, weight, _ = operands()
    shares = (hidden @ weight.T).softmax(1)
    with torch.no_grad():
        shares[3] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        shares.sum().backward()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    def program(h, w, y):
        with torch.autocast("cpu", dtype):
            scores = F.linear(h, w)
            loss = F.cross_entropy(scores, y, reduction="sum")
        return scores[3], with_gradients(loss, h, w)

    mx.plugins.torch.install(budget=32 * MiB)
    with torch.autocast("cpu", dtype):
        assert is_lazy(F.linear(*operands()[:2]))
    assert_as_stock(program, in_tiles=True, tolerance=32 * torch.finfo(dtype).eps)


def test_a_tensor_is_not_cast_because_it_is_read_under_autocast():
    def program(h, w, y):
        scores = h @ w.T
        with torch.autocast("cpu"):
            return scores[3].clone(), scores.amax(1)

    assert_as_stock(program, in_tiles=True)
