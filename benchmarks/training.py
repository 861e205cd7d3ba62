"""Training steps: an exact softmax over millions of classes, and large sparse tables."""

import ctypes
import functools
import pathlib
import sys
from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

import mxpool as mx
from measure import (
    Row,
    Work,
    figures_from,
    left_out,
    mxnet_python,
    normal,
    pooled,
    race,
    resident_growth,
    speedup,
)
from scoring import ITEMS, load_limits, share

ROWS, DEPTH, RATE, MiB = 1000, 64, 0.1, 2**20
FEWER_CLASSES, TABLE_ROWS, BATCH_SIZES = 300_000, 10_000_000, (128, 8192)
GPU_BLOCK = 65536
SCRIPT = pathlib.Path(__file__).with_name("training_steps.py")


class WideModel:
    """Each of 1000 users' vectors predicts a class."""

    def __init__(self, ctx: mx.Context, classes: int) -> None:
        self.ctx, self.classes = ctx, classes
        self.users = normal(ctx, 0, ROWS, DEPTH) / DEPTH**0.5
        self.labels = torch.from_numpy(np.random.default_rng(0).integers(classes, size=ROWS))
        self.labels = self.labels.to(self.users.device)
        self.metric = mx.metric.create("ce")

    def weight(self) -> torch.Tensor:
        return normal(self.ctx, 1, self.classes, DEPTH)

    def ours(self, optimiser: str) -> Work:
        users = mx.sym.Embedding(mx.sym.var("data"), None, ROWS, DEPTH, name="users")
        scores = mx.sym.FullyConnected(users, num_hidden=self.classes, no_bias=True, name="classes")
        module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"), context=self.ctx)
        module.bind([("data", (ROWS,))], [("softmax_label", (ROWS,))])
        module.set_params(
            {"users_weight": pooled(self.users), "classes_weight": pooled(self.weight())}
        )
        module.init_optimizer(None, optimiser, {"learning_rate": RATE})
        labels = [pooled(self.labels.float())]
        batch = mx.io.DataBatch([mx.nd.arange(ROWS, ctx=self.ctx)], labels)

        def step() -> None:
            module.forward_backward(batch)
            module.update()
            self.metric.reset()
            module.update_metric(self.metric, labels)

        return step

    def peers(self) -> dict[str, Work]:
        """They take their steps on one pair of tensors."""
        users, weight = self.users.clone().requires_grad_(), self.weight().requires_grad_()
        optimiser = torch.optim.SGD([users, weight], RATE)

        def step(chunk: int) -> None:
            options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=chunk)
            optimiser.zero_grad()
            functional.linear_cross_entropy(users, weight, self.labels, options=options).backward()
            optimiser.step()

        forms: dict[str, Work] = {
            f"PyTorch, sweeps of {block}": functools.partial(
                two_sweeps, users.detach(), weight.detach(), self.labels, block
            )
            for block in ((GPU_BLOCK,) if users.is_cuda else (512, 2048))
        }
        if hasattr(functional, "linear_cross_entropy"):
            for chunk in (128, 500):
                forms[f"PyTorch, chunks of {chunk} rows"] = functools.partial(step, chunk)
        else:
            left_out("PyTorch's linear_cross_entropy", f"PyTorch {torch.__version__} lacks it")
        return forms

    def rounded_peers(self) -> dict[str, Work]:
        """On tensor cores, with fewer bits than float32."""

        def sweeps(dtype: torch.dtype) -> Work:
            users, weight = self.users.to(dtype, copy=True), self.weight().to(dtype)
            return functools.partial(two_sweeps, users, weight, self.labels, GPU_BLOCK)

        in_float32 = sweeps(torch.float32)

        def in_tf32() -> None:
            torch.set_float32_matmul_precision("high")
            try:
                in_float32()
            finally:
                torch.set_float32_matmul_precision("highest")

        return {
            "PyTorch, sweeps in TF32": in_tf32,
            "PyTorch, sweeps in bfloat16": sweeps(torch.bfloat16),
        }

    def as_torch_loss(self, dtype: torch.dtype) -> Work:
        users = self.users.to(dtype, copy=True).requires_grad_()
        weight = self.weight().to(dtype).requires_grad_()
        optimiser = torch.optim.SGD([users, weight], RATE)

        def step() -> None:
            optimiser.zero_grad()
            mx.plugins.torch.linear_cross_entropy(users, weight, self.labels).backward()
            optimiser.step()

        return step


def two_sweeps(x: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor, block: int) -> None:
    """A step of SGD by hand, which holds a block of classes at a time."""
    blocks, rate = weight.split(block), RATE / len(x)
    totals = torch.stack([(x @ each.T).logsumexp(1) for each in blocks]).logsumexp(0)[:, None]
    of_x = -weight[labels]
    for each in blocks:
        shares = (x @ each.T).sub_(totals).exp_()
        of_x.addmm_(shares, each)
        each.addmm_(shares.T, x, alpha=-rate)
    weight.index_add_(0, labels, x, alpha=rate)
    x.sub_(of_x, alpha=rate)


def extra_mib(step: Work, ctx: mx.Context) -> float:
    """Beyond the weights and state, which exist by now. On the host it is the kernel's count."""
    ctx.empty_cache()
    if ctx.device_type != "gpu":
        return resident_growth(step) / MiB
    mx.storage.reset_peak(ctx)
    before = mx.storage.stats(ctx).committed
    step()
    return (mx.storage.stats(ctx).peak_committed - before) / MiB


def full_width(ctx: mx.Context, program: str) -> Iterator[Row]:
    model = WideModel(ctx, ITEMS)
    for optimiser in ("sgd", "groupadagrad"):
        work, step = f"{ITEMS} classes, {optimiser}", model.ours(optimiser)
        step()
        if ctx.device_type == "gpu":
            yield from beside(work, step, model.peers(), ctx, 1)
            yield from beside(f"{work}, rounded peers", step, model.rounded_peers(), ctx, 1)
        else:
            count = ctypes.c_int64(4 * ROWS * ITEMS * DEPTH)
            limit = functools.partial(load_limits(program).mxpool_multiply_add, count)
            times = race({"ours": step, "limit": limit}, ctx, rounds=1, warm_up=False)
            yield share(work, times["ours"], times["limit"], "FMA", 80)
        extra = extra_mib(step, ctx)
        yield Row(work, "beyond weights and state", extra, "MiB", "", "64", extra <= 64)
        del step


def beside(
    work: str, step: Work, peers: dict[str, Work], ctx: mx.Context, target: float
) -> Iterator[Row]:
    step()
    times = race({"ours": step, **peers}, ctx, rounds=3, warm_up=ctx.device_type == "gpu")
    yield speedup(work, times.pop("ours"), min(times.values()), target)
    yield from (Row(work, name, seconds, "s") for name, seconds in times.items())


def steps_of(python: str, library: str, model: str, rows: int) -> list[dict[str, float]]:
    threads = {"OMP_NUM_THREADS": str(mx.storage.num_threads())}
    return list(figures_from(python, SCRIPT, library, model, rows, *BATCH_SIZES, **threads))


def sparse_tables(model: str) -> Iterator[Row]:
    ours, small = (
        steps_of(sys.executable, "mxpool", model, rows) for rows in (TABLE_ROWS, TABLE_ROWS // 10)
    )
    peers = {"PyTorch": (1, steps_of(sys.executable, "torch", model, TABLE_ROWS))}
    if mxnet := mxnet_python(f"MXNet's {model}"):
        peers["MXNet"] = 3, steps_of(mxnet, "mxnet", model, TABLE_ROWS)
    for i, size in enumerate(BATCH_SIZES):
        work, seconds = f"{model}, batches of {size}", ours[i]["seconds"]
        for name, (target, theirs) in peers.items():
            np.testing.assert_allclose(ours[i]["checksum"], theirs[i]["checksum"], rtol=1e-4)
            yield speedup(work, seconds, theirs[i]["seconds"], target)
            yield Row(work, name, theirs[i]["seconds"], "s")
        growth = seconds / small[i]["seconds"]
        yield Row(work, "over a tenth of the rows", growth, "x", "", "1.5", growth <= 1.5)


def run(ctx: mx.Context, program: str) -> Iterator[Row]:
    yield from full_width(ctx, program)
    if ctx.device_type == "gpu":
        for dtype, most in ((torch.bfloat16, 8), (torch.float32, 45)):
            seconds = race({"": WideModel(ctx, ITEMS).as_torch_loss(dtype)}, ctx, rounds=5)[""]
            work, met = f"{ITEMS} classes, sgd, {dtype}", seconds <= most / 1000
            yield Row(work, "mxpool, as PyTorch's loss", seconds, "s", "", f"{most} ms", met)
        left_out("steps over sparse tables", f"not measured on {ctx}")
        return
    model = WideModel(ctx, FEWER_CLASSES)
    yield from beside(f"{FEWER_CLASSES} classes, sgd", model.ours("sgd"), model.peers(), ctx, 1.5)
    yield from sparse_tables("factorisation")
    yield from sparse_tables("factorisation_machine")
