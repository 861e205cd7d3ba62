"""Plain PyTorch programs under a budget, beside stock PyTorch and the best loop over chunks.

Run this file itself for only some of them.
"""

import argparse
import dataclasses
import importlib.util
import pathlib
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch

import mxpool as mx
from measure import Row, figures_from, left_out, race
from wide_programs import PROGRAMS, Loss, TopTen

SCRIPT = pathlib.Path(__file__).with_name("wide_programs.py")
MiB = 1 << 20
PROCESSES = 3


@dataclasses.dataclass(frozen=True)
class Run:
    results: list[torch.Tensor]
    seconds: float
    chunk: str
    extra: int = 0
    arithmetic: float = 0


@dataclasses.dataclass(frozen=True)
class Work:
    name: str
    title: str
    shrink: int

    def _run(self, launcher: list[str], *form: str) -> Run:
        with tempfile.NamedTemporaryFile() as file:
            words = [*launcher, SCRIPT, self.name, self.shrink, file.name, *form]
            threads = str(mx.storage.num_threads())
            figures = figures_from(sys.executable, *words, OMP_NUM_THREADS=threads)
            return Run(torch.load(file.name), **figures)

    def stock(self) -> Run:
        return self._run([])

    def loop(self) -> Run:
        return self._run([], "loop")

    def under(self, budget: str, *options: str) -> Run:
        return self._run(["-m", "mxpool", "run", "--budget", budget, *options])

    def check(self, ours: Run, peer: Run, who: str, tolerance: float = 1e-4) -> None:
        for found, wanted in zip(ours.results, peer.results, strict=True):
            if found.shape != wanted.shape:
                agrees = False
            elif wanted.is_floating_point():
                agrees = torch.dist(found, wanted) <= tolerance * wanted.norm()
            else:
                agrees = (found == wanted).float().mean() >= 0.995  # near ties may swap
            if not agrees:
                raise AssertionError(f"{self.title}: mxpool has {found}, and {who} has {wanted}")

    def beside(self, ours: Run, peer: Run, who: str, target: float | None) -> Row:
        self.check(ours, peer, who)
        speed, who = peer.seconds / ours.seconds, f"{who}, {peer.chunk}" if peer.chunk else who
        note = f"mxpool is {speed:.2f}x as fast"
        note += f"; {peer.extra / MiB:.0f} MiB beyond" if peer.extra else ""
        if target is None:
            return Row(self.title, who, peer.seconds, "s", note)
        return Row(self.title, who, peer.seconds, "s", note, f"{target:.2g}x", speed >= target)


def top_ten(work: Work) -> Iterator[Row]:
    """Stock PyTorch would need 22 GiB."""
    ours, program = work.under("1GiB"), TopTen(work.shrink)
    yield Row(work.title, "mxpool, in 1 GiB", ours.seconds, "s")

    def search() -> Any:
        return mx.search.topk(program.queries.numpy(), program.items.numpy(), 10)

    values, ids = map(torch.as_tensor, search())
    seconds = race({"": search}, mx.cpu(), program.rounds, warm_up=False)[""]
    work.check(ours, Run([values / program.temperature, ids], seconds, ""), "mx.search.topk")
    ratio = ours.seconds / seconds
    note = f"mxpool takes {ratio:.2f}x as long"
    yield Row(work.title, "mx.search.topk", seconds, "s", note, "1.2x", ratio <= 1.2)
    yield work.beside(ours, work.loop(), "loop", 10)


def distances(work: Work) -> Iterator[Row]:
    ours = work.under("256MiB")
    yield Row(work.title, "mxpool, in 256 MiB", ours.seconds, "s")
    yield work.beside(ours, work.stock(), "stock", 2)
    yield work.beside(ours, work.loop(), "loop", 1)


def loss(work: Work) -> Iterator[Row]:
    ours, program = work.under("256MiB"), PROGRAMS[work.name]
    assert issubclass(program, Loss)
    yield Row(work.title, "mxpool, in 256 MiB", ours.seconds, "s")
    # The elementwise steps add up to less than one product.
    products = int(ours.arithmetic) / program.wide_operands
    note = f"all arithmetic is {ours.arithmetic:.2f} products"
    yield Row(work.title, "products for each wide operand", products, "", note, "5", products <= 5)
    extra = ours.extra / MiB
    yield Row(work.title, "beyond operands and gradients", extra, "MiB", "", "64", extra <= 64)
    yield work.beside(ours, work.stock(), "stock", 1)
    yield work.beside(ours, work.loop(), "loop", None)


def fine_tuning(work: Work) -> Iterator[Row]:
    if importlib.util.find_spec("transformers") is None:
        left_out(work.title, "transformers is not installed")
        return
    ours = work.under("1.5GiB")
    yield Row(work.title, "mxpool, in 1.5 GiB", ours.seconds, "s")
    yield work.beside(ours, work.stock(), "stock", 1)
    try:
        work.under("1.5GiB", "--eager")
        is_refused = False
    except RuntimeError as error:
        if "It does not fit in the budget" not in str(error):
            raise
        is_refused = True
    yield Row(work.title, "--eager, in 1.5 GiB", is_refused, "", "refused", "1", is_refused)


def nothing_wide(work: Work) -> Iterator[Row]:
    """The processes take turns, so that a noisy machine hits them alike."""
    pairs = [(work.under("1GiB"), work.under("1GiB", "--eager")) for _ in range(PROCESSES)]
    for pair in pairs:
        work.check(*pair, "--eager", tolerance=0)
    ours, eager = (statistics.median(pair[i].seconds for pair in pairs) for i in (0, 1))
    yield Row(work.title, "--eager", eager, "s")
    note = f"{100 * (ours / eager - 1):+.1f}%"
    yield Row(work.title, "mxpool", ours, "s", note, "+3%", ours <= 1.03 * eager)


WORKS: dict[str, tuple[str, Callable[[Work], Iterator[Row]]]] = {
    "top-10": ("top-10, 1000 x 2997129 x 64", top_ten),
    "nearest": ("nearest by cdist, 4000 x 100000 x 64", distances),
    "gaussian": ("Gaussian kernel, 4000 x 100000 x 64", distances),
    "cross-entropy": ("cross-entropy, 2048 x 100000 x 128", loss),
    "kl": ("KL, 2048 x 100000 x 128", loss),
    "contrastive": ("contrastive, 16384 x 16384 x 128", loss),
    "fine-tuning": ("a step of distilgpt2, 8 x 256 tokens", fine_tuning),
    "mlp": ("no wide tensor: an MLP, 100 steps", nothing_wide),
    "transformer": ("no wide tensor: a transformer, 5 steps", nothing_wide),
}


def rows_of(name: str, shrink: int = 1) -> Iterator[Row]:
    title, measure = WORKS[name]
    return measure(Work(name, title if shrink == 1 else f"{name}, shrunk", shrink))


def run(ctx: mx.Context) -> Iterator[Row]:
    for name in WORKS:
        yield from rows_of(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="+", choices=WORKS)
    trial = "try them at a fraction of their size, except fine-tuning"
    parser.add_argument("--shrink", type=int, choices=(1, 2, 4, 8), default=1, help=trial)
    arguments = parser.parse_args()
    for name in arguments.works:
        for row in rows_of(name, arguments.shrink):
            print(row, flush=True)


if __name__ == "__main__":
    main()
