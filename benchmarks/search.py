"""mx.search beside faiss, implicit and PyTorch, on several kinds of table."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

import mxpool as mx
from measure import Row, Work, normal, pooled, race, speedup
from scoring import ITEMS, QUERIES, in_chunks, load_limits, share

K, DEEP_ITEMS = 10, 250_000
Floats = npt.NDArray[np.float32]
Search = Callable[[Floats], Any]
CPU = mx.cpu()


def gaussian(count: int, depth: int) -> tuple[Floats, Floats]:
    return normal(CPU, 1, QUERIES, depth).numpy(), normal(CPU, 0, count, depth).numpy()


def long_tailed() -> tuple[Floats, Floats]:
    """Later axes matter less, and the items' lengths are log-normal."""
    queries, items = gaussian(ITEMS, 64)
    axes = np.float32(np.arange(1, 65) ** -0.5)
    items *= axes
    items *= np.exp(normal(CPU, 2, ITEMS, 1).numpy() / 2)
    return queries * axes, items


def words(depth: int) -> tuple[Floats, Floats]:
    """GPT-2's word table (MIT licence), with 1000 of its words as the queries."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "np") as file:
        items = np.ascontiguousarray(file.get_tensor("wte.weight")[:, :depth])
    return items[:: len(items) // QUERIES][:QUERIES].copy(), items


def rivals(items: Floats, rows: int) -> dict[str, Search]:
    import faiss
    from implicit.cpu.topk import topk

    threads, depth, table = mx.storage.num_threads(), items.shape[1], torch.from_numpy(items)
    faiss.omp_set_num_threads(threads)
    indexes: dict[str, Any] = {"faiss, flat": faiss.IndexFlatIP(depth)}
    indexes["faiss, Panorama"] = faiss.IndexFlatIPPanorama(depth, 4 if depth < 256 else 8, 1024)
    for index in indexes.values():
        index.add(items)

    def with_faiss(index: Any, queries: Floats) -> Any:
        # Below this many queries faiss takes another route, which is not always the quicker.
        faiss.cvar.distance_compute_blas_threshold = 2
        return index.search(queries, K)[1]

    def with_torch(chunk: int, queries: Floats) -> Any:
        return in_chunks(torch.from_numpy(queries), table, chunk).numpy()

    found: dict[str, Search] = {
        name: functools.partial(with_faiss, index) for name, index in indexes.items()
    }
    found["implicit"] = lambda queries: topk(items, queries, K, num_threads=threads)[0]
    for chunk in (2**11, 2**13) if rows > 100 else (2**14, 2**17):
        found[f"PyTorch, chunks of {chunk}"] = functools.partial(with_torch, chunk)
    return found


def fastest_peer(work: str, queries: Floats, items: Floats) -> tuple[dict[str, Work], list[Row]]:
    """Each peer is checked and timed on at most 128 queries. The best two go on to the race."""
    searches, some = rivals(items, len(queries)), queries[:128]
    ours = mx.search.topk(some, items, K)[1]

    def checked(name: str) -> None:
        if np.mean(searches[name](some) == ours) < 0.99:  # near ties may swap
            raise AssertionError(f"{name} finds other items")

    times = race({name: functools.partial(checked, name) for name in searches}, CPU, 1, False)
    best = {*sorted(times, key=times.__getitem__)[:2], "faiss, flat"}
    trials = [Row(work, name, times[name], "s", f"for {len(some)} queries") for name in times]
    return {name: functools.partial(searches[name], queries) for name in best}, trials


def beside_peers(
    work: str, queries: Floats, items: Floats, ours: dict[str, tuple[Work, float]]
) -> Iterator[Row]:
    """`ours` has each variant's work, and its target."""
    peers, trials = fastest_peer(work, queries, items)
    times = race({name: each for name, (each, _) in ours.items()} | peers, CPU, rounds=3)
    for name, (_, target) in ours.items():
        yield speedup(work + name, times[name], min(times[peer] for peer in peers), target)
    yield from (Row(work, name, times[name], "s") for name in sorted(peers))
    yield from (row for row in trials if row.who not in peers)


def plain(work: str, queries: Floats, items: Floats) -> Iterator[Row]:
    yield from beside_peers(work, queries, items, {"": (scan(queries, items), 2.5)})


def scan(queries: Any, items: Any, **options: Any) -> Work:
    return functools.partial(mx.search.topk, queries, items, K, **options)


def at_the_limits(queries: Floats, items: Floats, limits: ctypes.CDLL) -> Iterator[Row]:
    count = ctypes.c_int64(len(queries) * items.size)
    entrants = {
        "ours": scan(queries, items),
        "8-bit": lambda: limits.mxpool_multiply_bytes(count),
        "FMA": lambda: limits.mxpool_multiply_add(count),
    }
    times = race(entrants, CPU, rounds=5)
    yield share("Gaussian, 64", times["ours"], times["8-bit"], "8-bit", 60)
    yield share("Gaussian, 64", times["ours"], times["FMA"], "FMA", None)


def one_query(
    work: str, queries: Floats, items: Floats, limits: ctypes.CDLL, target: float
) -> Iterator[Row]:
    """Each timing takes twenty different queries."""
    table, some = torch.from_numpy(items), queries[:20, None]
    index, own = mx.search.Index(items), np.from_dlpack(pooled(table))
    read = ctypes.c_void_p(own.ctypes.data), ctypes.c_int64(own.size)
    entrants: dict[str, Work] = {
        "index": lambda: [index.topk(query, K) for query in some],
        "read": lambda: [limits.mxpool_read(*read) for _ in some],
    }
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        narrow = table.to(dtype)
        entrants[str(dtype)] = lambda narrow=narrow: [mx.search.topk(q, narrow, K) for q in some]  # type: ignore[misc]
    times = {name: each / len(some) for name, each in race(entrants, CPU, rounds=3).items()}
    yield speedup(f"{work}, one query, Index", times.pop("index"), times["read"], target)
    yield Row(work, "reading the float32 table", times.pop("read"), "s")
    for name, seconds in times.items():
        is_met = seconds <= times["torch.float32"]
        yield Row(f"{work}, one query", name, seconds, "s", "", "as float32", is_met)
    ids = np.arange(3) * 1000
    times = race({"build": lambda: mx.search.Index(items)}, CPU, rounds=1, warm_up=False)
    times |= race({"update 3 rows": lambda: index.update(ids, queries[:3])}, CPU, rounds=9)
    yield from (Row(f"{work}, Index", name, seconds, "s") for name, seconds in times.items())


def run(ctx: mx.Context, program: str) -> Iterator[Row]:
    limits, (queries, items) = load_limits(program), gaussian(ITEMS, 64)
    yield from at_the_limits(queries, items, limits)
    for rows in (QUERIES, 32, 8):
        yield from plain(f"Gaussian, 64, {rows} queries", queries[:rows], items)
    yield from one_query("Gaussian", queries, items, limits, 3)

    queries, items = long_tailed()
    # Half of what each row has seen are its very best items, which is the dearer kind.
    others = np.random.default_rng(0).integers(ITEMS, size=(QUERIES, 100))
    seen = np.hstack([mx.search.topk(queries, items, 100)[1], others])
    ours = {"": (scan(queries, items), 10.0)}
    ours[", 200 exclusions a row"] = scan(queries, items, exclude=seen), 8
    yield from beside_peers("long-tailed", queries, items, ours)
    yield from one_query("long-tailed", queries, items, limits, 20)
    for depth in (384, 768):
        yield from plain(f"Gaussian, {depth}", *gaussian(DEEP_ITEMS, depth))
        yield from plain(f"GPT-2's words, {depth}", *words(depth))
