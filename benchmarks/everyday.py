"""Ordinary programs, written alike for mxpool and for NumPy and SciPy, at two sizes."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

import mxpool as mx
from measure import Row, race

nd = mx.nd
SLOWEST = 1  # times the peer
PAUSE = 0.2  # seconds, for which the threads of NumPy's BLAS spin after a product
# Of time over arithmetic, from the small size to the large. The large one leaves the caches.
MOST_GROWTH = 2.0

Pair = tuple[Callable[[], Any], Callable[[], Any]]  # ours and the peer's


@dataclasses.dataclass(frozen=True)
class Program:
    name: str
    size: int  # the small one
    make: Callable[[int], Pair]
    growth: int = 10  # of its arithmetic, for ten times the size


def normal(seed: int, *shape: int) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def softmax(x: Any, axis: int = 1) -> Any:
    exps = np.exp(x - x.max(axis, keepdims=True))
    exps /= exps.sum(axis, keepdims=True)
    return exps


def graph(rows: int) -> Any:
    columns = np.random.default_rng(0).integers(0, rows, 10 * rows)
    entries = (np.abs(normal(1, 10 * rows)) / 8, (np.arange(rows).repeat(10), columns))
    return scipy.sparse.csr_matrix(entries, shape=(rows, rows))


def pair(ours: Callable[..., Any], peer: Callable[..., Any], *inputs: Any) -> Pair:
    arrays = [nd.array(each) for each in inputs]
    return lambda: np.asarray(ours(*arrays)), functools.partial(peer, *inputs)


def iterated(step: Callable[..., Any], times: int) -> Callable[..., Any]:
    def program(x: Any, *others: Any) -> Any:
        for _ in range(times):
            x = step(x, *others)
        return x

    return program


def repeated_product(rows: int) -> Pair:
    ours, peer = iterated(lambda x, a: nd.dot(a, x), 4), iterated(lambda x, a: a @ x, 4)
    return pair(ours, peer, normal(0, rows, 64), normal(1, rows, rows) / rows**0.5)


def attention(rows: int) -> Pair:
    ours = iterated(lambda x: x + nd.dot(nd.softmax(nd.dot(x, x, transpose_b=True)), x), 2)
    return pair(ours, iterated(lambda x: x + softmax(x @ x.T) @ x, 2), normal(0, rows, 64) / 4)


def hops(rows: int) -> Pair:
    ours, peer = iterated(lambda x, c: nd.dot(c, x), 3), iterated(lambda x, c: c @ x, 3)
    return pair(ours, peer, normal(0, rows, 32), graph(rows))


def soft_k_means(rows: int) -> Pair:
    def ours(centres: Any, x: Any) -> Any:
        nearness = nd.dot(x, centres, transpose_b=True) - (centres * centres).sum(axis=1) / 2
        shares = nd.softmax(nearness)
        return nd.dot(shares, x, transpose_a=True) / shares.sum(axis=0).reshape(-1, 1)

    def peer(centres: Any, x: Any) -> Any:
        shares = softmax(x @ centres.T - (centres * centres).sum(axis=1) / 2)
        return shares.T @ x / shares.sum(axis=0).reshape(-1, 1)

    return pair(iterated(ours, 5), iterated(peer, 5), normal(0, 32, 64) / 4, normal(1, rows, 64))


def deep_mlp(rows: int) -> Pair:
    ours = iterated(lambda x, w, b: nd.relu(nd.FullyConnected(x, w, b, num_hidden=256)), 24)
    peer = iterated(lambda x, w, b: np.maximum(x @ w.T + b, 0), 24)
    return pair(ours, peer, normal(0, rows, 256), normal(1, 256, 256) / 12, normal(2, 256) / 8)


def updates(update: Callable[[Any, Any], None]) -> Callable[[int], Pair]:
    """Both tables are updated equally often, so they stay alike."""

    def program(table: Any, step: Any) -> Any:
        update(table, step)
        return table[:2000]

    return lambda rows: pair(program, program, normal(0, rows, 128), normal(1, rows, 128))


def add_to_blocks(table: Any, step: Any) -> None:
    for first in range(0, 20_000, 1000):
        table[first : first + 1000] += step[:1000]


def add_to_listed_rows(table: Any, step: Any) -> None:
    for first in range(20):
        table[np.arange(first, 20_000, 20)] += step[:1000]


def descend(table: Any, step: Any) -> None:
    table -= 0.1 * step


def head(ours: Callable[[Any], Any], peer: Callable[[Any], Any]) -> Callable[[int], Pair]:
    return lambda items: pair(
        lambda users, table: ours(nd.dot(users, table, transpose_b=True)),
        lambda users, table: peer(users @ table.T),
        normal(0, 128, 64) / 8,
        normal(1, items, 64),
    )


def best(scores: Any) -> Any:
    return -np.sort(-np.partition(scores, -10)[:, -10:])


def our_best(scores: Any) -> Any:
    return nd.topk(scores, k=10, ret_typ="value")


def dense(ours: Callable[[Any], Any], peer: Callable[[Any], Any]) -> Callable[[int], Pair]:
    return lambda columns: pair(ours, peer, normal(0, 500, columns))


def csr(ours: Callable[..., Any], peer: Callable[..., Any]) -> Callable[[int], Pair]:
    return lambda rows: pair(ours, peer, graph(rows), normal(0, rows, 32))


def unit_rows(matrix: Any) -> Any:
    lengths = np.sqrt(matrix.multiply(matrix).sum(axis=1).A1 + np.float32(1e-10))
    return scipy.sparse.diags(1 / lengths) @ matrix


LABELS = np.arange(128), np.arange(128) * 77
PROGRAMS = [
    Program("x = dot(A, x), 4 times", 600, repeated_product, 100),
    Program("two attention layers", 600, attention, 100),
    Program("three hops of dot(csr, x)", 20_000, hops),
    Program("soft k-means, 5 rounds", 20_000, soft_k_means),
    Program("an MLP of 24 layers", 1000, deep_mlp),
    Program("table[i:j] += g, 20 times", 40_000, updates(add_to_blocks), 1),
    Program("table[ids] += g, 20 times", 40_000, updates(add_to_listed_rows), 1),
    Program("w -= 0.1 * g", 40_000, updates(descend)),
    Program("X ** 2", 5000, dense(lambda x: x**2, lambda x: x**2)),
    Program(
        "softmax(axis=0)", 5000, dense(lambda x: nd.softmax(x, axis=0), lambda x: softmax(x, 0))
    ),
    Program("topk(scores / t)", 30_000, head(lambda s: our_best(s / 3), lambda s: best(s / 3))),
    Program("topk(1 + scores)", 30_000, head(lambda s: our_best(1 + s), lambda s: best(1 + s))),
    Program(
        "topk(softmax(scores / t))",
        30_000,
        head(lambda s: our_best(nd.softmax(s, temperature=3)), lambda s: best(softmax(s / 3))),
    ),
    Program("argmax(scores)", 30_000, head(lambda s: s.argmax(axis=1), lambda s: s.argmax(axis=1))),
    Program(
        "log_softmax(s)[rows, labels]",
        30_000,
        head(lambda s: nd.log_softmax(s)[LABELS], lambda s: np.log(softmax(s)[LABELS])),
    ),
    Program("dot(C.T, X)", 20_000, csr(lambda c, x: nd.dot(c.T, x), lambda c, x: c.T @ x)),
    Program(
        "C.max(axis=1)",
        20_000,
        csr(lambda c, x: c.max(axis=1), lambda c, x: c.max(axis=1).toarray().ravel()),
    ),
    Program(
        "dot(L2Normalization(C), X)",
        20_000,
        csr(lambda c, x: nd.dot(nd.L2Normalization(c), x), lambda c, x: unit_rows(c) @ x),
    ),
]


def measure(program: Program, ctx: mx.Context) -> Iterator[Row]:
    seconds = []
    for size in (program.size, 10 * program.size):
        with ctx:
            ours, peer = program.make(size)
            expected = peer()
            tolerance = 1e-3 * np.abs(expected).max()
            np.testing.assert_allclose(ours(), expected, atol=tolerance, err_msg=program.name)
            del expected
            times = race({"ours": ours, "peer": peer}, ctx, rounds=5, warm_up=False, pause=PAUSE)
        seconds.append(times["ours"])
        ratio = times["ours"] / times["peer"]
        work, note = f"{program.name}, n = {size:,}", f"{ratio:.2f}x the peer's time"
        yield Row(work, "mxpool", times["ours"], "s", note, f"at most {SLOWEST}x", ratio <= SLOWEST)
    growth, most = seconds[1] / seconds[0], MOST_GROWTH * program.growth
    note = f"its arithmetic grows {program.growth}x"
    yield Row(program.name, "mxpool, growth", growth, "x", note, f"{most:g}x", growth <= most)


def run(ctx: mx.Context) -> Iterator[Row]:
    for program in PROGRAMS:
        yield from measure(program, ctx)
