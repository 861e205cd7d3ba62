"""Replaying and drawing allocation traces."""

import mmap
import os
from typing import TypeAlias

from . import _core
from ._checks import import_extra, size_in_bytes
from ._errors import InvalidValueError
from ._trace_file import PoolTrace, read_trace
from .context import Context, _key_of

Path: TypeAlias = str | os.PathLike[str]

_GPU_PAGE_SIZE = 2 << 20


def page_size_for(trace: PoolTrace, page_size: int | str | None) -> int:
    if page_size is not None:
        return size_in_bytes("page_size", page_size)
    return mmap.PAGESIZE if trace.context.startswith("cpu") else _GPU_PAGE_SIZE


def read(path: Path, ctx: Context | None = None) -> list[PoolTrace]:
    """Reads a file's trace for each pool, or only for the pool of `ctx`."""
    traces = read_trace(os.fspath(path))
    if ctx is None or not any(trace.context for trace in traces):
        return traces
    _key_of(ctx)
    name = repr(ctx) if ctx.device_type == "gpu" else "cpu(0)"
    chosen = [trace for trace in traces if trace.context == name]
    if not chosen:
        found = ", ".join(trace.context for trace in traces)
        raise InvalidValueError(f"'{os.fspath(path)}' has nothing on {name}, only on {found}")
    return chosen


def smallest_budget(
    trace: Path, ctx: Context | None = None, page_size: int | str | None = None
) -> int:
    """The fewest bytes under which the pool grants every request of a trace.

    `ctx` chooses among the pools of a trace that has several. Pages are the host's for a trace
    of the host, and else a GPU's 2 MiB.
    """
    traces = read(trace, ctx)
    if len(traces) > 1:
        found = " and ".join(part.context for part in traces)
        raise InvalidValueError(f"'{os.fspath(trace)}' covers {found}; choose one with ctx=")
    return traces[0].smallest_budget(page_size_for(traces[0], page_size)) if traces else 0


def plot(
    trace: Path,
    path: Path,
    ctx: Context | None = None,
    budget: int | str | None = None,
    page_size: int | str | None = None,
) -> None:
    """Draws the bytes in use and committed over time, against the budget, a panel a pool.

    A trace that mxpool recorded is drawn as it happened. Given a `budget` or `page_size`, and for
    other traces, it is replayed: under that budget, or else under the smallest that it needs.
    """
    import_extra("matplotlib", "plot")
    from . import _plot

    panels = []
    for part in read(trace, ctx):
        name = ": ".join(filter(None, [os.path.basename(trace), part.context]))
        if part.seconds and budget is None and page_size is None:
            panels.append(
                _plot.Panel(name, "seconds", part.seconds, part.in_use, part.committed, part.budget)
            )
            continue
        page = page_size_for(part, page_size)
        limit = part.smallest_budget(page) if budget is None else size_in_bytes("budget", budget)
        run = part.replay(limit, page, True)
        name += f", replayed in pages of {_core.format_size(page)}"
        if run.steps_done < len(part):
            name += f"; refused at event {run.steps_done + 1}"
        events = range(run.steps_done)
        panels.append(
            _plot.Panel(name, "event", events, run.in_use, run.committed, [limit] * len(events))
        )
    if not panels:
        raise InvalidValueError(f"'{os.fspath(trace)}' has no events to draw")
    _plot.draw(panels, os.fspath(path))
