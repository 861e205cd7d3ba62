"""The wide loss with its gradients in bfloat16, beside each of PyTorch's ways to write it."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

import mxpool as mx
from measure import Row, Work, left_out, normal, race, resident_growth, speedup

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
MiB = 2**20


def plain(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(x, weight), labels)


def with_float_scores(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(x, weight).float(), labels)


def with_float_operands(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    """The quickest where the processor has no instructions for bfloat16."""
    return plain(x.float(), weight.float(), labels)


def in_chunks(x: Tensor, weight: Tensor, labels: Tensor, rows: int) -> Tensor:
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=rows)
    return functional.linear_cross_entropy(x, weight, labels, options=options)


class Head:
    def __init__(self, ctx: mx.Context, rows: int, classes: int, depth: int) -> None:
        self.name = f"{rows} x {classes} x {depth}, bfloat16"
        self.x = (normal(ctx, 0, rows, depth) / depth**0.5).bfloat16().requires_grad_()
        self.weight = normal(ctx, 1, classes, depth).bfloat16().requires_grad_()
        self.labels = torch.arange(rows, device=self.x.device) * 7919 % classes

    def work(self, loss: Loss) -> Work:
        operands = self.x, self.weight
        return lambda: torch.autograd.grad(loss(*operands, self.labels), operands)

    def check(self) -> None:
        ours, theirs = (
            torch.autograd.grad(loss(self.x, self.weight, self.labels), (self.x, self.weight))
            for loss in (mx.plugins.torch.linear_cross_entropy, with_float_scores)
        )
        for found, wanted in zip(ours, theirs, strict=True):
            torch.testing.assert_close(found, wanted, rtol=0, atol=0.02 * wanted.abs().max().item())

    def extra_mib(self, work: Work, ctx: mx.Context) -> float:
        """Beyond the operands and their gradients."""
        gradients = self.x.nbytes + self.weight.nbytes
        ctx.empty_cache()
        if ctx.device_type != "gpu":
            return float(resident_growth(work) - gradients) / MiB
        mx.storage.reset_peak(ctx)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated() + mx.storage.stats(ctx).committed
        work()
        peak = torch.cuda.max_memory_allocated() + mx.storage.stats(ctx).peak_committed
        return float(peak - before - gradients) / MiB


def run(ctx: mx.Context) -> Iterator[Row]:
    head = Head(ctx, 1024, 49_152, 576)
    forms: dict[str, Loss] = {
        "plain": plain,
        "float32 scores": with_float_scores,
        "float32 operands": with_float_operands,
        "compiled": torch.compile(plain),
        "compiled, float32 operands": torch.compile(with_float_operands),
    }
    if hasattr(functional, "linear_cross_entropy"):
        forms |= {f"chunks of {n} rows": functools.partial(in_chunks, rows=n) for n in (128, 512)}
    else:
        left_out("PyTorch's linear_cross_entropy", f"PyTorch {torch.__version__} lacks it")
    head.check()
    ours = head.work(mx.plugins.torch.linear_cross_entropy)
    peers = {name: head.work(form) for name, form in forms.items()}
    times = race({"ours": ours, **peers}, ctx, rounds=3)
    yield speedup(head.name, times.pop("ours"), min(times.values()), 1.3)
    extra = head.extra_mib(ours, ctx)
    yield Row(head.name, "beyond operands and gradients", extra, "MiB", "", "32", extra <= 32)
    for name, seconds in times.items():
        note = f"{head.extra_mib(peers[name], ctx):.0f} MiB"
        yield Row(head.name, f"PyTorch, {name}", seconds, "s", note)


def run_on_gpu(ctx: mx.Context) -> Iterator[Row]:
    head = Head(ctx, 8192, 256_000, 2304)
    head.check()
    ours = head.work(mx.plugins.torch.linear_cross_entropy)
    peer = head.work(torch.compile(with_float_scores))
    times = race({"ours": ours, "peer": peer}, ctx, rounds=3)
    yield speedup(head.name, times["ours"], times["peer"], 0.8)
    extra, theirs = head.extra_mib(ours, ctx), head.extra_mib(peer, ctx)
    most = theirs / 10
    yield Row(
        head.name, "beyond operands and gradients", extra, "MiB", "", f"{most:.0f}", extra <= most
    )
    yield Row(head.name, "PyTorch, compiled", times["peer"], "s", f"{theirs:.0f} MiB")
