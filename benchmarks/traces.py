"""The smallest budget for each trace in $MXPOOL_TEST_DATA/traces, beside models of other pools."""

import bisect
import collections
import os
import pathlib
from collections.abc import Callable, Iterator, Sequence

import mxpool as mx
from measure import Row, left_out
from mxpool._trace_file import read_trace

Steps = Sequence[tuple[bool, int, int]]
MIB = 2**20


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def naive_size(size: int) -> int:
    return round_up(size, 2 * MIB if size > 2 * MIB else 4096)


def round_size(size: int) -> int:
    return round_up(size, 16 * MIB) if size > 16 * MIB else max(1 << (size - 1).bit_length(), 4096)


def size_class_model(steps: Steps, rounded: Callable[[int], int]) -> tuple[int, int]:
    """MXNet reuses a block only for its own rounded size. Returns the least memory, if it empties
    its cache whenever the device is full, and what it comes to hold if the device never is."""
    cached: collections.Counter[int] = collections.Counter()
    live = peak = held = 0
    for allocates, _, asked in steps:
        size = rounded(asked)
        live += size if allocates else -size
        peak = max(peak, live)
        if allocates and cached[size] == 0:
            held += size
        else:
            cached[size] += -1 if allocates else 1
    return peak, held


def best_fit_model(steps: Steps) -> int:
    """The highest address that best fit with coalescing reaches in one region."""
    holes = [(0, 2**62)]
    placed = {}
    top = 0
    for allocates, block, asked in steps:
        size = round_up(asked, 256)
        if allocates:
            fitting = (
                (end - start, i) for i, (start, end) in enumerate(holes) if end - start >= size
            )
            _, i = min(fitting)
            placed[block], end = holes[i]
            holes[i : i + 1] = [(placed[block] + size, end)] if placed[block] + size < end else []
            top = max(top, placed[block] + size)
            continue
        start = placed.pop(block)
        end, i = start + size, bisect.bisect(holes, (start, 0))
        if holes[i][0] == end:
            end = holes.pop(i)[1]
        if i > 0 and holes[i - 1][1] == start:
            i -= 1
            start = holes.pop(i)[0]
        holes.insert(i, (start, end))
    return top


def run(ctx: mx.Context) -> Iterator[Row]:
    folder = os.environ.get("MXPOOL_TEST_DATA")
    if not folder:
        left_out("traces", "MXPOOL_TEST_DATA is not set")
        return
    for path in sorted(pathlib.Path(folder, "traces").glob("*.csv")):
        (trace,) = read_trace(str(path))
        steps, work = trace.steps().tolist(), f"budget over peak, {path.stem}"
        peak = trace.replay(2**43, 2 * MIB, False).peak_in_use
        for page_size in ("2MiB", "4KiB"):
            ratio = mx.storage.smallest_budget(path, page_size=page_size) / peak
            yield Row(work, f"mxpool, {page_size} pages", ratio, "x", "", "1.03", ratio <= 1.03)
        for name, rounded in (("Naive", naive_size), ("Round", round_size)):
            least, held = size_class_model(steps, rounded)
            note = f"{held / peak:.2f}x if it never empties its cache"
            yield Row(work, f"model of MXNet's {name}", least / peak, "x", note)
        yield Row(work, "model of one best-fit region", best_fit_model(steps) / peak, "x")
