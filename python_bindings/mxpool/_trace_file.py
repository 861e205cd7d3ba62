"""The events of an allocation trace."""

import re
from array import array
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _core
from ._errors import InvalidValueError
from ._text import numbers, open_table
from ._text.lines import excerpt

_MAX_CONTEXTS = 256
_ROWS_AT_ONCE = 1 << 14
_MAX_BYTES = 2**63


class PoolTrace:
    """One pool's part of a trace."""

    def __init__(self, context: str) -> None:
        self.context = context  # empty if the file names none
        # These hold a value for each step, if the file has such columns.
        self.seconds = array("d")
        self.in_use, self.committed, self.budget = array("q"), array("q"), array("q")
        self._steps = array("q")
        self._live: dict[bytes, tuple[int, int]] = {}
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

    def add(self, action: bytes, name: bytes, size: int) -> None:
        # Ids are names, but a spreadsheet may save 7 as 7.0.
        if name.endswith(b".0") and name[:-2].isdigit():
            name = name[:-2]
        if action == b"alloc":
            if not name:
                raise ValueError("the id is missing")
            if name in self._live:
                raise ValueError(f"block {excerpt(name)} is allocated while it is live")
            self._live[name] = self._num_blocks, size
            self._steps.extend((1, self._num_blocks, size))
            self._num_blocks += 1
        elif action != b"free":
            raise ValueError(f"the action is {excerpt(action)}, but must be alloc or free")
        elif name in self._live:
            self._steps.extend((0, *self._live.pop(name)))
        else:
            raise ValueError(f"block {excerpt(name)} is freed, but is not live")


def _add_pool(traces: dict[bytes, PoolTrace], context: bytes) -> None:
    # A damaged name would split one pool's events between two.
    if not re.fullmatch(rb"([cg]pu\([0-9]+\))?", context) or (traces and b"" in (*traces, context)):
        raise ValueError(
            f"the context is {excerpt(context)}, but every row must name one like gpu(0), or none"
        )
    if len(traces) == _MAX_CONTEXTS:
        raise ValueError(f"a trace names at most {_MAX_CONTEXTS} contexts")
    traces[context] = PoolTrace(context.decode())


def _size(text: bytes) -> int:
    return numbers.integer(text) if text else -1  # a free need not repeat its block's size


def read_trace(path: str) -> list[PoolTrace]:
    """Each pool's trace, in the order in which the file first names the pools."""
    table = open_table(path, needed := ["action", "id", "bytes"])
    if not set(needed) <= set(table.header):
        raise InvalidValueError(f"'{path}' has no header with the columns {', '.join(needed)}")
    action_at, id_at, bytes_at = (table.find_column(name) or 0 for name in needed)
    context_at = table.find_column("context")
    optional = map(table.find_column, ["seconds", "in_use", "committed", "budget"])
    state_at = [column for column in optional if column is not None]
    # No cell of a trace starts with '#', as no number does, so such a line is a comment.
    columns = [0, action_at, id_at, bytes_at, context_at or 0, *state_at]
    traces: dict[bytes, PoolTrace] = {}
    for rows in table.read(_ROWS_AT_ONCE, columns):
        contexts = [b""] * len(rows.lines) if context_at is None else table.texts(rows, context_at)
        contexts, sizes = list(map(bytes.lower, contexts)), table.integers(rows, bytes_at, _size)
        actions = map(bytes.lower, table.texts(rows, action_at))
        events = zip(contexts, actions, table.texts(rows, id_at), sizes.tolist(), strict=True)
        for row, (context, action, name, size) in enumerate(events):
            if action == b"alloc" and size < 0:
                table.refuse(rows, row, bytes_at, "but must be a number of bytes")
            try:
                if context not in traces:
                    _add_pool(traces, context)
                traces[context].add(action, name, size)
            except ValueError as why:
                raise table.problem(str(why), rows.lines[row]) from None
        if len(state_at) == 4:
            states = [table.reals(rows, state_at[:1])[:, 0]] + [
                table.require_below(rows, column, table.integers(rows, column), _MAX_BYTES)
                for column in state_at[1:]
            ]
            for context in set(contexts):
                trace, own = traces[context], np.array(contexts) == context
                kept: list[Any] = [trace.seconds, trace.in_use, trace.committed, trace.budget]
                for each, new in zip(kept, states, strict=True):
                    each.frombytes(new[own].tobytes())
    return list(traces.values())
