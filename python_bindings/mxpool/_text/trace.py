"""The events of an allocation trace."""

import re
from array import array

import numpy as np
import numpy.typing as npt

from .. import _core
from .lines import excerpt
from .table import Rows, Table

_MAX_LINE_BYTES, _MAX_CONTEXTS = 1 << 16, 256
_ROWS_AT_ONCE = 1 << 12
_MAX_BYTES = 2**63


class PoolTrace:
    """One pool's part of a trace."""

    def __init__(self, context: str) -> None:
        self.context = context  # empty if the file names none
        # These hold a value for each step, if the file has such columns.
        self.seconds = array("d")
        self.in_use, self.committed, self.budget = array("q"), array("q"), array("q")
        self._steps = array("q")
        self._live: dict[str, tuple[int, int]] = {}
        self._num_blocks = 0

    def __len__(self) -> int:
        return len(self._steps) // 3

    def steps(self) -> npt.NDArray[np.int64]:
        """A row for each step: whether it allocates, the block's number, and its bytes."""
        return np.frombuffer(self._steps, np.int64).reshape(-1, 3)

    def replay(self, budget: int, page_size: int, keep_history: bool) -> _core.ReplayResult:
        return _core.replay(self.steps(), budget, page_size, keep_history)

    def smallest_budget(self, page_size: int) -> int:
        return _core.smallest_budget(self.steps(), page_size)

    def add(self, action: str, name: str, size: int) -> None:
        # Ids are names, but a spreadsheet may save 7 as 7.0.
        if name.endswith(".0") and name[:-2].isdigit():
            name = name[:-2]
        if action == "alloc":
            if not name:
                raise ValueError("the id is missing")
            if name in self._live:
                raise ValueError(f"block {excerpt(name)} is allocated while it is live")
            self._live[name] = self._num_blocks, size
            self._steps.extend((1, self._num_blocks, size))
            self._num_blocks += 1
        elif action != "free":
            raise ValueError(f"the action is {excerpt(action)}, but must be alloc or free")
        elif name in self._live:
            self._steps.extend((0, *self._live.pop(name)))
        else:
            raise ValueError(f"block {excerpt(name)} is freed, but is not live")


def _add_pool(traces: dict[str, PoolTrace], context: str) -> None:
    traces[context] = PoolTrace(context)
    # A damaged name would split one pool's events between two.
    if not re.fullmatch(r"([cg]pu\([0-9]+\))?", context) or (len(traces) > 1 and "" in traces):
        raise ValueError(
            f"the context is {excerpt(context)}, but every row must name one like gpu(0), or none"
        )
    if len(traces) > _MAX_CONTEXTS:
        raise ValueError(f"a trace names at most {_MAX_CONTEXTS} contexts")


def _add_states(
    table: Table, rows: Rows, columns: list[int], contexts: list[str], traces: dict[str, PoolTrace]
) -> None:
    seconds = table.reals(rows, columns[:1])
    sizes = table.integers(rows, [(column, _MAX_BYTES) for column in columns[1:]]).reshape(-1, 3)
    for context in set(contexts):
        trace, own = traces[context], np.array([each == context for each in contexts])
        trace.seconds.frombytes(seconds[own].tobytes())
        for kept, new in zip((trace.in_use, trace.committed, trace.budget), sizes.T, strict=True):
            kept.frombytes(new[own].tobytes())


def read_trace(path: str) -> list[PoolTrace]:
    """Each pool's trace, in the order in which the file first names the pools."""
    needed = ["action", "id", "bytes"]
    table = Table(path, needed, needs_all=True, max_line_bytes=_MAX_LINE_BYTES)
    action_at, id_at, bytes_at = (table.find_column(name) or 0 for name in needed)
    context_at = table.find_column("context")
    optional = map(table.find_column, ["seconds", "in_use", "committed", "budget"])
    state_at = [column for column in optional if column is not None]
    traces: dict[str, PoolTrace] = {}
    while rows := table.rows(_ROWS_AT_ONCE):
        actions = [text.lower() for text in rows.stripped(action_at)]
        contexts = [""] * len(actions)
        if context_at is not None:
            contexts = [text.lower() for text in rows.stripped(context_at)]
        # A free need not repeat its block's size.
        allocs = rows.only([i for i, action in enumerate(actions) if action == "alloc"])
        sizes = iter(table.integers(allocs, [(bytes_at, _MAX_BYTES)]).tolist())
        events = zip(rows.line_numbers, contexts, actions, rows.stripped(id_at), strict=True)
        for line, context, action, name in events:
            try:
                if context not in traces:
                    _add_pool(traces, context)
                traces[context].add(action, name, next(sizes) if action == "alloc" else 0)
            except ValueError as why:
                raise table.problem(str(why), line) from None
        if len(state_at) == 4:
            _add_states(table, rows, state_at, contexts, traces)
    return list(traces.values())
