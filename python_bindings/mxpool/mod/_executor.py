"""A graph with its parameters in place, which turns batches into lazy outputs."""

import contextlib
import os
import threading
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core, nd, storage
from .._dtypes import DTYPES, dtype_code, is_float
from .._errors import InvalidIndexError, InvalidValueError, OutOfMemoryError
from ..context import Context
from ..nd import _sources
from ..nd._array import NDArray
from ..sym import Symbol
from ..sym._inference import UNKNOWN, is_complete
from ..sym._runner import Ids, Runner

# Parameters leave this much of a GPU's budget to scratch, batches and results.
_SPARE_SHARE = 0.25
_MOST_REMEMBERED = 64

_setting_up = threading.RLock()


def setting_up() -> contextlib.AbstractContextManager[Any]:
    """The lock held while parameters are placed. Executors share it, as they share the budgets."""
    return _setting_up


def _renew_lock() -> None:
    global _setting_up
    _setting_up = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)  # the thread holding it may not be in the child


class Form(NamedTuple):
    """An array without its values."""

    shape: tuple[int, ...]
    dtype: Any


def stored_bytes(array: NDArray) -> int:
    if array.stype != "default":
        return int(array._handle.held_bytes)
    return array.nbytes


def _placed(params: Mapping[str, NDArray], ctx: Context) -> dict[str, NDArray]:
    """Moves parameters to a GPU, smallest first. Any that do not fit stream from the host."""
    placed = {}
    for name, array in sorted(params.items(), key=lambda item: stored_bytes(item[1])):
        if ctx.device_type == "gpu" and array.context != ctx:
            stats = storage.stats(ctx)
            if stored_bytes(array) <= stats.budget * (1 - _SPARE_SHARE) - stats.in_use:
                with contextlib.suppress(OutOfMemoryError):  # others may be using the GPU too
                    array = array.copyto(ctx)
        if array.context.device_type == "gpu" and array.context != ctx:
            array = array.copyto(Context("cpu"))
        placed[name] = array
    return placed


class Executor:
    """Runs a graph. A run stores no state in the executor, so threads can share one."""

    def __init__(
        self,
        symbol: Symbol,
        params: Mapping[str, NDArray],
        fed: Collection[str],
        ctx: Context,
        float_type: Any = np.float32,
        ids: Ids = "as saved",
        for_training: bool = False,
    ) -> None:
        """`fed` are the variables that batches give. Other floats become `float_type`.

        Nothing is converted or copied before `load`, and the parameters that need neither stay
        the caller's own arrays.
        """
        self.outputs, self.nodes, self._ctx = symbol._outputs, _core.internals(symbol._outputs), ctx
        self._runner, self.ids = Runner(symbol._outputs, ids, for_training), ids
        self.inputs = self._runner.inputs
        self._usages = _core.usages(symbol._outputs, {})
        self._stated = {
            name: DTYPES[usage.dtype]
            for name, usage in self._usages.items()
            if usage.dtype is not None
        }
        needed = [name for name in self.inputs if name not in fed]
        self.missing = [name for name in needed if name not in params]
        self.params = {name: params[name] for name in needed if name in params}
        self._loaded: dict[str, NDArray] | None = None  # the parameters, with any marks
        self._shapes: dict[Any, dict[tuple[int, int], tuple[int, ...]]] = {}
        is_mixed = _core.names_other_floats(symbol._outputs)
        self._forms = {}
        for name, array in self.params.items():
            self._check_shape(name, array.shape)
            follows = is_float(array.dtype) and not is_mixed
            dtype = self._dtype(name, float_type if follows else array.dtype)
            self._forms[name] = Form(array.shape, dtype)

    def load(self, written: Collection[str] = ()) -> None:
        """Puts the parameters where they are used, in the dtypes that they are used in.

        `written` names the parameters that training writes to. They are always moved to the
        context, never streamed from the host.
        """
        with setting_up():
            if self._loaded is None:
                for name in written:
                    self.params[name] = self.params[name].as_in_context(self._ctx)
                self.params = {
                    name: array.astype(self._forms[name].dtype, copy=False)
                    for name, array in _placed(self.params, self._ctx).items()
                }
                self._loaded = dict(self.params)

    def variable(self, name: str) -> _core.Array:
        """Marks a loaded parameter for gradients in later runs. Its own array stays unmarked."""
        assert self._loaded is not None
        marked = self._loaded[name] = self.params[name].detach()
        _core.mark_variable(marked._handle, None, False)
        return marked._handle

    def _dtype(self, name: str, unless_stated: Any) -> Any:
        return self._stated.get(name) or DTYPES[dtype_code(unless_stated)]

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        stated = self._usages[name].shape
        if stated is None or (
            len(stated) == len(shape)
            and all(a in (UNKNOWN, b) for a, b in zip(stated, shape, strict=True))
        ):
            return
        raise InvalidValueError(
            f"the parameter '{name}' has shape {shape}, "
            f"but the graph says {tuple(max(dim, 0) for dim in stated)}"
        )

    def require_parameters(self) -> None:
        if self.missing:
            names = ", ".join(f"'{name}'" for name in self.missing)
            raise InvalidValueError(
                f"the outputs need {names}, "
                "which is missing from the parameters and is not named as data"
            )

    def converted(self, name: str, array: NDArray, bound_dtype: Any) -> NDArray:
        """Moves an input to the context, and casts it unless the cast could round an id."""
        handle = array._handle
        is_here = handle.context == self._ctx._key
        if is_here and DTYPES[handle.dtype] is self._stated.get(name, bound_dtype):
            return array
        usage, dtype = self._usages[name], self._dtype(name, bound_dtype)
        if array.dtype != dtype and (usage.holds_numbers or not usage.holds_ids):
            may_round = (usage.feeds_ids or not is_float(array.dtype)) and not np.can_cast(
                array.dtype, dtype
            )
            stored = array.data if isinstance(array, nd.sparse.BaseSparseNDArray) else array
            if not may_round or _sources.holds_exactly(dtype, stored.asnumpy()):
                array = array.astype(dtype)
        return array.as_in_context(self._ctx)

    def run(self, batch: Mapping[str, NDArray], recording: bool | None = None) -> list[NDArray]:
        """Unless `recording` is None, the run is recorded, and it says whether that is to train."""
        if self.missing or self._loaded is None:
            self.require_parameters()
            self.load()
        arrays = {**(self._loaded or {}), **batch}
        try:
            return (
                self._runner.run(arrays)
                if recording is None
                else self._runner.record(arrays, recording)
            )
        except InvalidValueError as error:
            wide = self._too_wide(batch)
            if wide is None:
                raise
            raise InvalidValueError(
                f"{error}. The input '{wide}' is not narrowed if it has a whole number beyond "
                "2^24, which float32 would round"
            ) from None

    def _too_wide(self, batch: Mapping[str, NDArray]) -> str | None:
        """Names an input that `converted` left wide, if that is why the graph refused the batch."""
        given = {name: Form(array.shape, array.dtype) for name, array in batch.items()}
        wide = {
            name: Form(shape, self._dtype(name, np.float32))
            for name, (shape, dtype) in given.items()
            if dtype in (np.int64, np.float64) and self._usages[name].holds_numbers
        }
        is_the_cause = not self._accepts(given) and self._accepts(given | wide)
        return next(iter(wide)) if is_the_cause else None

    def _accepts(self, inputs: Mapping[str, Form]) -> bool:
        try:
            self._infer(inputs)
        except InvalidValueError:
            return False
        return True

    def _infer(
        self, inputs: Mapping[str, Form], outputs: list[_core.Output] | None = None
    ) -> list[Form | None]:
        forms = self._forms | dict(inputs)
        shapes, dtypes = _core.infer_run(
            outputs or self.outputs,
            {name: form.shape for name, form in forms.items()},
            {name: dtype_code(form.dtype) for name, form in forms.items()},
        )
        return [
            Form(tuple(shape or ()), DTYPES[dtype]) if is_complete(shape) else None
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]

    def shapes_for(
        self, inputs: tuple[tuple[str, tuple[int, ...], Any], ...]
    ) -> dict[tuple[int, int], tuple[int, ...]]:
        """For inputs of (name, shape, dtype): the shapes by (node_id, index), or none."""
        if (shapes := self._shapes.get(inputs)) is None:
            try:
                forms = self._infer(
                    {name: Form(shape, dtype) for name, shape, dtype in inputs}, self.nodes
                )
                shapes = {
                    (each.node_id, each.index): form.shape
                    for each, form in zip(self.nodes, forms, strict=True)
                    if form
                }
            except (InvalidValueError, InvalidIndexError):
                shapes = {}
            if len(self._shapes) >= _MOST_REMEMBERED:
                self._shapes.clear()
            self._shapes[inputs] = shapes
        return shapes

    def infer(self, bound: Mapping[str, Form]) -> list[Form | None]:
        """The outputs' forms for these inputs, or None where unknown. Checks every node."""
        return self._infer(
            {name: Form(shape, self._dtype(name, dtype)) for name, (shape, dtype) in bound.items()}
        )
