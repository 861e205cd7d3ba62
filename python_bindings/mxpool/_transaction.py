"""Changes that happen whole or not at all: a step of training, or the files of a save."""

import contextlib
import contextvars
import functools
import operator
import signal
import threading
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeAlias

from . import _core
from ._errors import MXNetError

_call = operator.methodcaller("__call__")
_SECONDS_OF_GRACE = 0.05
_held_interrupt: list[bool] = []


def _hold_interrupt() -> None:
    """Ctrl-C that comes too late to stop a change must not make it look like a failed one. It is
    raised by the next transaction, or else a moment later."""

    def release() -> None:
        with contextlib.suppress(IndexError):
            _held_interrupt.pop()
            signal.pthread_kill(main, signal.SIGINT)

    main = threading.get_ident()
    _held_interrupt[:] = [True]
    threading.Timer(_SECONDS_OF_GRACE, release).start()


class Transaction:
    """A block that takes its changes back if it raises.

    Ctrl-C can come between any two lines. So each change is noted before it is made, and its
    undoing must be harmless if the change was never made, or was undone already.
    """

    __slots__ = ("_done", "_undoings")

    def __init__(self) -> None:
        self._undoings: list[Callable[[], object]] = []
        self._done: list[bool] = []

    def __enter__(self) -> "Transaction":
        if _held_interrupt and threading.current_thread() is threading.main_thread():
            with contextlib.suppress(IndexError):
                _held_interrupt.pop()
                raise KeyboardInterrupt
        return self

    def __exit__(self, kind: object, error: object, frames: TracebackType | None) -> bool:
        if kind is None:
            self._undoings.clear()
        elif self._done and kind is KeyboardInterrupt:
            _hold_interrupt()
            return True
        elif not self._done:
            self._undo(frames)
        return False

    def _undo(self, frames: TracebackType | None) -> None:
        refusal = None
        while self._undoings:
            try:
                self._undoings[-1]()
            except KeyboardInterrupt:  # the block is already ending
                continue
            except MemoryError as error:
                if frames is not None:  # the failed code's lazy results may hold what is restored
                    traceback.clear_frames(frames)
                    frames = None
                    continue
                refusal = error
            self._undoings.pop()
        if refusal is not None:
            raise MXNetError("the step failed, and could not be taken back whole") from refusal

    def on_failure(self, undo: Callable[..., object], *args: Any) -> None:
        self._undoings.append(functools.partial(undo, *args))

    def keep(self, contents: dict[Any, Any] | list[Any] | set[Any]) -> None:
        """Notes what a container holds now."""
        self.on_failure(_refill, contents, contents.copy())

    def commit(self, last: Callable[..., None], *args: Any) -> None:
        """Makes the last change, by a function of the core that is itself whole or not at all."""
        # No Python code runs between the two calls, so Ctrl-C cannot part them.
        calls = functools.partial(last, *args), functools.partial(self._done.append, True)
        list(map(_call, calls))


def _refill(contents: Any, kept: Any) -> None:
    contents.clear()
    (contents.extend if isinstance(contents, list) else contents.update)(kept)


Write: TypeAlias = contextlib.AbstractContextManager[None]
# Is told of an array, and an index into it, and gives the block in which Python code writes there.
write_watcher = contextvars.ContextVar[Callable[[Any, Any], Write] | None]("watcher", default=None)
_UNWATCHED = contextlib.nullcontext()


def writing(array: Any, key: Any = slice(None)) -> Write:
    return _UNWATCHED if (watcher := write_watcher.get()) is None else watcher(array, key)


def save_together(*writers: Callable[[], _core.AtomicFile]) -> None:
    """Puts the files that the writers make in place. After a failure the old ones are whole."""
    files: list[_core.AtomicFile] = []
    with Transaction() as save:
        for write in writers:
            files.append(write())
            save.on_failure(files[-1].discard)
        save.commit(_core.commit_together, files)
