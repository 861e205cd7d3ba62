"""A graph with its parameters in place, which turns batches into lazy outputs."""

import contextlib
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from . import _core, nd, storage
from ._checks import dtype_code
from ._errors import InvalidValueError, OutOfMemoryError
from .context import Context
from .nd import _sources
from .nd._array import NDArray, shared, wrap
from .sym import Symbol, _usage

# Parameters leave this much of a GPU's budget to scratch, batches and results.
_SPARE_SHARE = 0.25


def stored_bytes(array: NDArray) -> int:
    if array.stype != "default":
        return int(array._handle.held_bytes)
    return math.prod(array.shape) * np.dtype(array.dtype).itemsize


def _placed(params: Mapping[str, NDArray], ctx: Context) -> dict[str, NDArray]:
    """On a GPU, the smallest go first. What does not fit stays on the host, and is streamed."""
    placed = {}
    for name, array in sorted(params.items(), key=lambda item: stored_bytes(item[1])):
        array = shared(array)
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
    def __init__(
        self,
        symbol: Symbol,
        params: Mapping[str, NDArray],
        fed: Collection[str],
        ctx: Context,
        float_type: Any = np.float32,
    ) -> None:
        """`fed` are the variables that batches give. Other floats become `float_type`."""
        self._program, self._ctx = _core.Program(symbol._outputs), ctx
        self._inputs = self._program.inputs
        self.usages = _usage.usages(symbol, {name: array.shape for name, array in params.items()})
        needed = [name for name in self._inputs if name not in fed]
        self.missing = [name for name in needed if name not in params]
        self._params = _placed({name: params[name] for name in needed if name in params}, ctx)
        is_mixed = _usage.names_other_floats(symbol)
        for name, array in self._params.items():
            self._check_shape(name, array.shape)
            follows = np.dtype(array.dtype).kind == "f" and not is_mixed
            dtype = self.usages[name].dtype or (float_type if follows else array.dtype)
            self._params[name] = array.astype(dtype, copy=False)

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        stated = self.usages[name].shape
        if stated is None or (
            len(stated) == len(shape)
            and all(a <= 0 or a == b for a, b in zip(stated, shape, strict=True))
        ):
            return
        raise InvalidValueError(
            f"the parameter '{name}' has shape {shape}, but the graph says {stated}"
        )

    def require_parameters(self) -> None:
        if self.missing:
            names = ", ".join(f"'{name}'" for name in self.missing)
            raise InvalidValueError(
                f"the outputs need {names}, "
                "which is missing from the parameters and is not named as data"
            )

    def converted(self, name: str, array: NDArray, bound_dtype: Any) -> NDArray:
        """On the context and in the variable's dtype, unless that could round an id."""
        usage = self.usages[name]
        dtype = usage.dtype or np.dtype(bound_dtype).type
        if array.dtype != dtype and (usage.holds_numbers or not usage.holds_ids):
            may_round = not np.can_cast(array.dtype, dtype) and (
                usage.feeds_ids or np.dtype(array.dtype).kind == "i"
            )
            stored = array.data if isinstance(array, nd.sparse.BaseSparseNDArray) else array
            if not may_round or _sources.holds_exactly(dtype, stored.asnumpy()):
                array = array.astype(dtype)
        return array.as_in_context(self._ctx)

    def run(self, batch: Mapping[str, NDArray]) -> list[NDArray]:
        self.require_parameters()
        values = {**self._params, **batch}
        if missing := [name for name in self._inputs if name not in values]:
            raise InvalidValueError(
                f"the outputs need '{missing[0]}', which the batch does not give"
            )
        try:
            outputs = self._program.run([values[name]._handle for name in self._inputs])
        except InvalidValueError as error:
            wide = [name for name, array in batch.items() if array.dtype in (np.int64, np.float64)]
            if "astype" not in str(error) or not wide:
                raise
            raise InvalidValueError(
                f"{error}. The input '{wide[0]}' is not narrowed if it has a whole number beyond "
                "2^24, which float32 would round"
            ) from None
        return [wrap(handle) for handle in outputs]

    def rehearse(self, inputs: Mapping[str, tuple[tuple[int, ...], Any]]) -> list[NDArray]:
        """Runs on lazy zeros of these shapes and dtypes, which checks every shape in the graph."""
        batch = {}
        for name, (shape, bound_dtype) in inputs.items():
            usage = self.usages[name]
            dtype = usage.dtype or bound_dtype
            if usage.is_csr and len(shape) == 2:
                batch[name] = nd.sparse.zeros("csr", shape, self._ctx, dtype)
            else:
                batch[name] = NDArray(_core.constant(self._ctx._key, shape, dtype_code(dtype)))
        return self.run(batch)
