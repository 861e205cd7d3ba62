"""Changes that happen whole or not at all: a step of training, or the files of a save."""

import contextvars
import functools
import operator
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

from . import _core

_call = operator.methodcaller("__call__")


class Transaction:
    """A block that takes its changes back if it raises.

    Ctrl-C can come between any two lines. So each change is noted before it is made, and its
    undoing must be harmless if the change was never made, or was undone already.
    """

    __slots__ = ("_undoings",)

    def __init__(self) -> None:
        self._undoings: list[Callable[[], object]] = []

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, kind: object, error: object, frames: TracebackType | None) -> None:
        while kind is not None and self._undoings:
            try:
                self._undoings[-1]()
                self._undoings.pop()
            except KeyboardInterrupt:  # the block is already ending
                continue
            except MemoryError:
                # A write to an array needs a copy while the failed code's lazy results read it.
                if frames is None:
                    raise
                traceback.clear_frames(frames)
                frames = None
        self._undoings.clear()

    def on_failure(self, undo: Callable[..., object], *args: Any) -> None:
        self._undoings.append(functools.partial(undo, *args))

    def keep(self, contents: dict[Any, Any] | set[Any]) -> None:
        """Notes what a dictionary or a set holds now."""
        self.on_failure(_refill, contents, contents.copy())

    def commit(self, last: Callable[..., None], *args: Any) -> None:
        """Makes the last change, by a function of the core that is itself whole or not at all."""
        # No Python code runs between the two calls, so Ctrl-C cannot part them.
        list(map(_call, (functools.partial(last, *args), self._undoings.clear)))


def _refill(contents: Any, kept: Any) -> None:
    contents.clear()
    contents.update(kept)


# Is told of an array, and an index into it, before Python code writes there.
write_watcher = contextvars.ContextVar[Callable[[Any, Any], None] | None]("watcher", default=None)


def before_write(array: Any, key: Any = slice(None)) -> None:
    if (watcher := write_watcher.get()) is not None:
        watcher(array, key)


def save_together(*writers: Callable[[], _core.AtomicFile]) -> None:
    """Puts the files that the writers make in place. After a failure the old ones are whole."""
    files: list[_core.AtomicFile] = []
    with Transaction() as save:
        for write in writers:
            files.append(write())
            save.on_failure(files[-1].discard)
        save.commit(_core.commit_together, files)
