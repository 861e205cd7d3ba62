"""Plain PyTorch programs for wide.py. Times one, prints its figures, and saves its results.

Usage: wide_programs.py NAME SHRINK FILE [loop]
"""

import contextlib
import ctypes
import functools
import importlib
import json
import os
import pathlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Step = Callable[[], list[Tensor]]
recomputed = functools.partial(checkpoint, use_reentrant=False)


def normal(seed: int, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Program:
    """It takes a number that divides its size. `whole` is the program as people write it."""

    rounds = 3
    row_chunks: tuple[int, ...] = ()
    column_chunks: tuple[int, ...] = ()

    def __init__(self, shrink: int) -> None:
        raise NotImplementedError

    def whole(self) -> list[Tensor]:
        raise NotImplementedError

    def by_rows(self, chunk: int) -> list[Tensor]:
        raise NotImplementedError

    def by_columns(self, chunk: int) -> list[Tensor]:
        raise NotImplementedError

    def loops(self) -> dict[str, Step]:
        return {f"{n} rows": functools.partial(self.by_rows, n) for n in self.row_chunks} | {
            f"{n} columns": functools.partial(self.by_columns, n) for n in self.column_chunks
        }


class TopTen(Program):
    """Chunks of rows would each read the whole table."""

    column_chunks, temperature = (2048, 8192, 32768), 0.5

    def __init__(self, shrink: int) -> None:
        self.queries, self.items = normal(0, 1000, 64), normal(1, 2_997_129 // shrink, 64)

    def whole(self) -> list[Tensor]:
        return list((self.queries @ self.items.T / self.temperature).topk(10))

    def by_columns(self, chunk: int) -> list[Tensor]:
        values, ids = torch.empty(1000, 0), torch.empty(1000, 0, dtype=torch.int64)
        for first in range(0, len(self.items), chunk):
            scores = self.queries @ self.items[first : first + chunk].T
            best = scores.topk(min(10, scores.shape[1]), sorted=False)
            values, places = torch.cat([values, best.values], 1).topk(10)
            ids = torch.cat([ids, best.indices + first], 1).gather(1, places)
        return [values / self.temperature, ids]


class Distances(Program):
    row_chunks, column_chunks = (64, 256), (256, 1024, 4096)

    def __init__(self, shrink: int) -> None:
        self.a, self.b = normal(0, 4000, 64), normal(1, 100_000 // shrink, 64)
        self.vector = normal(2, len(self.b))


class Nearest(Distances):
    def whole(self) -> list[Tensor]:
        return [torch.cdist(self.a, self.b).argmin(1)]

    def by_rows(self, chunk: int) -> list[Tensor]:
        return [torch.cat([torch.cdist(rows, self.b).argmin(1) for rows in self.a.split(chunk)])]

    def by_columns(self, chunk: int) -> list[Tensor]:
        parts = [torch.cdist(self.a, each).min(1) for each in self.b.split(chunk)]
        distances, places = map(torch.stack, zip(*parts, strict=True))
        best = distances.argmin(0)
        return [best * chunk + places.gather(0, best[None])[0]]


class Gaussian(Distances):
    @staticmethod
    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return torch.exp(-(torch.cdist(a, b) ** 2) / 64)

    def whole(self) -> list[Tensor]:
        return [self.kernel(self.a, self.b) @ self.vector]

    def by_rows(self, chunk: int) -> list[Tensor]:
        return [torch.cat([self.kernel(x, self.b) @ self.vector for x in self.a.split(chunk)])]

    def by_columns(self, chunk: int) -> list[Tensor]:
        parts = zip(self.b.split(chunk), self.vector.split(chunk), strict=True)
        return [sum(self.kernel(self.a, points) @ weights for points, weights in parts)]


class Loss(Program):
    """Of `x @ weight.T`. Its results are the loss and both gradients."""

    rows, columns, depth, wide_operands = 2048, 100_000, 128, 1
    row_chunks: tuple[int, ...] = (128, 512)
    column_chunks: tuple[int, ...] = (1024, 4096)

    def __init__(self, shrink: int) -> None:
        self.x, self.weight = (each.requires_grad_() for each in self.operands(0, shrink))

    def operands(self, seed: int, shrink: int) -> tuple[Tensor, Tensor]:
        x = normal(seed, self.rows, self.depth) / self.depth**0.5
        return x, normal(seed + 1, self.columns // shrink, self.depth)

    def results(self, loss: Tensor) -> list[Tensor]:
        found = [loss.detach(), self.x.grad, self.weight.grad]
        self.x.grad = self.weight.grad = None
        return found

    def backward(self, loss: Tensor) -> list[Tensor]:
        loss.backward()
        return self.results(loss)

    def of_rows(self, rows: slice) -> Tensor:
        """Their share of the mean."""
        raise NotImplementedError

    def by_rows(self, chunk: int) -> list[Tensor]:
        total = torch.zeros(())
        for first in range(0, len(self.x), chunk):
            share = self.of_rows(slice(first, first + chunk))
            share.backward()
            total += share.detach()
        return self.results(total)


class CrossEntropy(Loss):
    def __init__(self, shrink: int) -> None:
        super().__init__(shrink)
        self.labels = torch.randint(len(self.weight), (self.rows,))

    def whole(self) -> list[Tensor]:
        return self.backward(functional.cross_entropy(self.x @ self.weight.T, self.labels))

    def of_rows(self, rows: slice) -> Tensor:
        scores = self.x[rows] @ self.weight.T
        return functional.cross_entropy(scores, self.labels[rows], reduction="sum") / self.rows

    def by_columns(self, chunk: int) -> list[Tensor]:
        def of_block(weight: Tensor) -> Tensor:
            return (self.x @ weight.T).logsumexp(1)

        totals = torch.stack([recomputed(of_block, each) for each in self.weight.split(chunk)])
        chosen = (self.x * self.weight[self.labels]).sum(1)
        return self.backward((totals.logsumexp(0) - chosen).mean())


class Divergence(Loss):
    """From a teacher, whose scores are a wide product too."""

    wide_operands = 2

    def __init__(self, shrink: int) -> None:
        super().__init__(shrink)
        self.teachers_x, self.teachers_weight = self.operands(2, shrink)

    def between(self, x: Tensor, teachers_x: Tensor) -> Tensor:
        student = (x @ self.weight.T).log_softmax(1)
        teacher = (teachers_x @ self.teachers_weight.T).softmax(1)
        return functional.kl_div(student, teacher, reduction="batchmean")

    def whole(self) -> list[Tensor]:
        return self.backward(self.between(self.x, self.teachers_x))

    def of_rows(self, rows: slice) -> Tensor:
        return self.between(self.x[rows], self.teachers_x[rows]) * len(self.x[rows]) / self.rows

    def by_columns(self, chunk: int) -> list[Tensor]:
        def of_block(weight: Tensor, teachers_weight: Tensor) -> Tensor:
            student, teacher = self.x @ weight.T, self.teachers_x @ teachers_weight.T
            gap = (teacher.softmax(1) * (teacher - student)).sum(1)
            return torch.stack([student.logsumexp(1), teacher.logsumexp(1), gap])

        blocks = zip(self.weight.split(chunk), self.teachers_weight.split(chunk), strict=True)
        student, teacher, gap = torch.stack([recomputed(of_block, *each) for each in blocks], 1)
        of_rows = (teacher.softmax(0) * gap).sum(0) + student.logsumexp(0) - teacher.logsumexp(0)
        return self.backward(of_rows.mean())


class Contrastive(Loss):
    """CLIP's, in which rows and columns play the same part."""

    rows = columns = 16384
    row_chunks, column_chunks, temperature = (64, 256, 1024), (), 0.07

    def operands(self, seed: int, shrink: int) -> tuple[Tensor, Tensor]:
        shape = int(self.rows / shrink**0.5), self.depth
        return normal(seed, *shape), normal(seed + 1, *shape)

    def whole(self) -> list[Tensor]:
        a, b = functional.normalize(self.x), functional.normalize(self.weight)
        scores, labels = a @ b.T / self.temperature, torch.arange(len(a))
        both = functional.cross_entropy(scores, labels) + functional.cross_entropy(scores.T, labels)
        return self.backward(both / 2)

    def by_rows(self, chunk: int) -> list[Tensor]:
        a, b = functional.normalize(self.x) / self.temperature, functional.normalize(self.weight)

        def of_block(rows: Tensor) -> tuple[Tensor, Tensor]:
            scores = rows @ b.T
            return scores.logsumexp(1), scores.logsumexp(0)

        across, down = zip(*(recomputed(of_block, each) for each in a.split(chunk)), strict=True)
        totals = torch.cat(across) + torch.stack(down).logsumexp(0)
        return self.backward((totals / 2 - (a * b).sum(1)).mean())


class FineTuning(Program):
    """Of distilgpt2 (Apache licence), with its dropout and with activation checkpointing.

    With AdamW, the weights, its state and the gradients would alone take over 1.5 GiB, since
    PyTorch holds the tied table's gradient three times.
    """

    rounds = 2

    def __init__(self, shrink: int) -> None:
        models = importlib.import_module("transformers").AutoModelForCausalLM
        self.model = models.from_pretrained("distilbert/distilgpt2").train()
        self.model.activation_checkpointing_enable()
        self.optimiser = torch.optim.SGD(self.model.parameters(), 1e-3, momentum=0.9)
        self.ids = torch.randint(self.model.config.vocab_size, (8, 256))

    def whole(self) -> list[Tensor]:
        loss = self.model(self.ids, labels=self.ids).loss
        loss.backward()
        lengths = torch.stack([each.grad.norm() for each in self.model.parameters()])
        self.optimiser.step()
        self.optimiser.zero_grad()
        return [loss.detach(), lengths]


class Perceptron(Program):
    """Its tensors are so small that each call's overhead shows."""

    rounds, steps = 15, 100
    batch: tuple[int, ...] = (32, 64)

    def __init__(self, shrink: int) -> None:
        self.model = torch.nn.Sequential(*self.layers(), torch.nn.Linear(64, 10))
        self.optimiser = torch.optim.Adam(self.model.parameters())
        self.inputs, self.labels = torch.randn(self.batch), torch.randint(10, self.batch[:-1])
        self.steps = max(self.steps // shrink, 1)

    def layers(self) -> list[Any]:
        return [torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.ReLU()]

    def whole(self) -> list[Tensor]:
        for _ in range(self.steps):
            self.optimiser.zero_grad()
            scores = self.model(self.inputs)
            functional.cross_entropy(scores.flatten(0, -2), self.labels.flatten()).backward()
            self.optimiser.step()
        return [each.detach() for each in self.model.parameters()]


class Transformer(Perceptron):
    steps, batch = 5, (8, 64, 64)

    def layers(self) -> list[Any]:
        return [torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True) for _ in range(2)]


PROGRAMS: dict[str, type[Program]] = {
    "top-10": TopTen,
    "nearest": Nearest,
    "gaussian": Gaussian,
    "cross-entropy": CrossEntropy,
    "kl": Divergence,
    "contrastive": Contrastive,
    "fine-tuning": FineTuning,
    "mlp": Perceptron,
    "transformer": Transformer,
}


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def resident(field: str) -> int:
    return int(pathlib.Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024


@contextlib.contextmanager
def counting_products(program: Loss, figures: dict[str, Any]) -> Iterator[None]:
    """The engine counts `depth` for each element of a product, and 1 for most other steps.

    It does not count the two gradients of a `multiply_both_ways`, which are added here.
    """
    core = importlib.import_module("mxpool._core")
    sweep, before, sweeps = core.nodes.multiply_both_ways, core.arithmetic_done(), 0

    def counted(*arguments: Any) -> None:  # a Mock would keep the arguments alive
        nonlocal sweeps
        sweeps += 1
        sweep(*arguments)

    with mock.patch.object(core.nodes, "multiply_both_ways", counted):
        yield
    work = (core.arithmetic_done() - before) / (len(program.x) * program.weight.numel())
    figures["arithmetic"] = work + 2 * sweeps


@contextlib.contextmanager
def costs_of(program: Loss, figures: dict[str, Any]) -> Iterator[None]:
    """The bytes beyond operands and gradients are the kernel's count."""
    with contextlib.ExitStack() as stack:
        if "MXPOOL_JOB" in os.environ:
            importlib.import_module("mxpool").cpu().empty_cache()
            stack.enter_context(counting_products(program, figures))
        ctypes.CDLL(None).malloc_trim(0)
        pathlib.Path("/proc/self/clear_refs").write_text("5")
        before = resident("VmRSS:") + program.x.nbytes + program.weight.nbytes
        yield
        figures["extra"] = resident("VmHWM:") - before


def main(name: str, shrink: str, file: str, form: str = "whole") -> None:
    torch.manual_seed(0)
    program = PROGRAMS[name](int(shrink))
    steps = program.loops() if form == "loop" else {"": program.whole}
    trials = {each: seconds_of(step) for each, step in steps.items()}  # they also warm up
    best = min(trials, key=trials.__getitem__)
    figures: dict[str, Any] = {"chunk": best}
    # A loop's trials take long, so it gets just one more round, and the better of its two.
    is_loop = form == "loop"
    times = (
        [trials[best]] if is_loop else [seconds_of(steps[best]) for _ in range(program.rounds - 1)]
    )
    with costs_of(program, figures) if isinstance(program, Loss) else contextlib.nullcontext():
        start = time.perf_counter()
        results = steps[best]()
        times.append(time.perf_counter() - start)
    figures["seconds"] = min(times) if is_loop else statistics.median(times)
    torch.save(results, file)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
