"""The one runner of graphs, behind Module, executors, Symbol.eval and the commands."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from .. import _core
from .._errors import InvalidValueError
from ..nd._array import NDArray, handle_of, wrap

# With "as saved", Embedding raises for an id outside its table, and take and pick keep their mode.
# "clip" lets Embedding take the nearest row, and "raise" lets no lookup do so.
Ids: TypeAlias = Literal["as saved", "clip", "raise"]
_MODES = {"as saved": None, "clip": 0, "raise": 2}


class Runner:
    """Raises if the graph has operators that cannot run. Threads can share one."""

    def __init__(
        self, outputs: list[_core.Output], ids: Ids = "as saved", with_labels: bool = False
    ) -> None:
        self._program = _core.Program(outputs, _MODES[ids], with_labels)
        self.inputs = self._program.inputs
        self._needs = "training needs" if with_labels else "the outputs need"

    def _handles(self, arrays: Mapping[str, NDArray]) -> list[_core.Array]:
        try:
            return [handle_of(name, arrays[name]) for name in self.inputs]
        except KeyError:
            missing = ", ".join(repr(name) for name in self.inputs if name not in arrays)
            raise InvalidValueError(
                f"{self._needs} {missing}, for which no value was given"
            ) from None

    def run(self, arrays: Mapping[str, NDArray]) -> list[NDArray]:
        """The outputs are as lazy as their operators."""
        return list(map(wrap, self._program.run(self._handles(arrays))))

    def record(self, arrays: Mapping[str, NDArray], is_train: bool) -> list[NDArray]:
        """As under autograd.record(). The core sets the mode, so Ctrl-C cannot leave it set."""
        return list(map(wrap, self._program.record(self._handles(arrays), bool(is_train))))
