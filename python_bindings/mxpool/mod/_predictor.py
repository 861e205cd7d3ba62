"""The part of MXNet's Module that holds parameters and predicts."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np

from .. import _core, model
from .._dtypes import is_float
from .._errors import InvalidTypeError, InvalidValueError, MXNetError
from .._transaction import save_together
from ..context import Context, _key_of
from ..io import DataBatch, DataDesc
from ..io._batches import descriptions
from ..nd import NDArray
from ..nd._array import shared
from ..sym import Symbol
from ..sym._inference import is_complete, left_open
from ..sym._runner import Ids, Runner
from . import _pairs
from ._executor import Executor, Form, setting_up
from ._feeding import Feeder, limited
from ._outputs import for_users
from ._padding import Samples, joined

Params = dict[str, NDArray]
DEFAULT_LABELS = ("softmax_label",)


def names_in(what: str, names: Iterable[str] | None) -> list[str]:
    if isinstance(names, str):
        raise InvalidTypeError(f"{what} must be a list of names, such as [{names!r}]")
    return list(names or [])


class Predictor:
    """A graph with its parameters, which it never writes to."""

    def __init__(
        self,
        symbol: Symbol,
        data_names: Iterable[str] | None,
        label_names: Iterable[str] | None,
        context: Context | Sequence[Context] | None,
        clip_ids: bool,
    ) -> None:
        if not isinstance(symbol, Symbol):
            raise InvalidTypeError(f"Module takes a symbol, not {type(symbol).__name__}")
        first: Any = context[0] if isinstance(context, list | tuple) and context else context
        self._context: Context = Context("cpu") if first is None else first
        _key_of(self._context)
        self._symbol, self._clip_ids = symbol, bool(clip_ids)
        variables = symbol.list_arguments()
        self._data_names = names_in("data_names", data_names)
        for name in self._data_names:
            if name not in variables:
                raise InvalidValueError(
                    f"the graph has no input '{name}'; "
                    f"set data_names from {', '.join(variables[:12])}"
                )
        labels = names_in("label_names", label_names)
        self._label_names = [name for name in labels if name in variables]
        if self._label_names != labels and tuple(labels) != DEFAULT_LABELS:
            warnings.warn(f"the graph does not have all of the labels {labels}", stacklevel=4)
        self._arg_params: Params = {}
        self._aux_params: Params = {}
        self._data_shapes: list[DataDesc] = []
        self._label_shapes: list[DataDesc] = []
        self._feeder: Feeder | None = None
        self._outputs: list[NDArray] | None = None
        self._output_names = symbol.list_outputs()
        self.binded = self.params_initialized = False

    @property
    def symbol(self) -> Symbol:
        """The graph."""
        return self._symbol

    @property
    def data_names(self) -> list[str]:
        """The names of the inputs that are data."""
        return list(self._data_names)

    @property
    def label_names(self) -> list[str]:
        """The names of the inputs that are labels."""
        return list(self._label_names)

    @property
    def output_names(self) -> list[str]:
        """The names of the graph's outputs."""
        return list(self._output_names)

    @property
    def data_shapes(self) -> list[DataDesc]:
        """The data's descriptions, as they were bound."""
        return list(self._data_shapes)

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        """The labels' descriptions, as they were bound, or None if there are none."""
        return list(self._label_shapes) or None

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        """The (name, shape) of each output, for inputs of the bound shapes."""
        self._require_bound()
        arrays = self._arg_params | self._aux_params
        shapes = {name: array.shape for name, array in arrays.items()}
        shapes |= {desc.name: desc.shape for desc in self._data_shapes + self._label_shapes}
        variables, outputs = _core.infer_shapes(self._symbol._outputs, shapes, True)
        if not all(map(is_complete, outputs)):
            raise InvalidValueError(f"the outputs need the shapes of {left_open(variables)}")
        return [
            (name, tuple(shape or ()))
            for name, shape in zip(self.output_names, outputs, strict=True)
        ]

    def _bind(
        self, data_shapes: Any, label_shapes: Any, params: tuple[Params, Params] | None
    ) -> None:
        data = descriptions(data_shapes)
        if sorted(desc.name for desc in data) != sorted(self._data_names):
            raise InvalidValueError(
                f"data_shapes names {[desc.name for desc in data]}, "
                f"but data_names is {self._data_names}"
            )
        Runner(self._symbol._outputs)  # names the operators that are not supported
        labels = [desc for desc in descriptions(label_shapes) if desc.name in self._label_names]
        with setting_up():
            if params is not None:
                self._install(*params, data, labels, False)
            self._data_shapes, self._label_shapes, self.binded = data, labels, True

    def _executor(self, params: Params, data: list[DataDesc], for_training: bool) -> Executor:
        floats = [desc.dtype for desc in data if is_float(desc.dtype)]
        fed = self._data_names + self._label_names
        float_type = floats[0] if floats else np.float32
        ids: Ids = "clip" if self._clip_ids else "as saved"
        return Executor(self._symbol, params, fed, self._context, float_type, ids, for_training)

    def _install(
        self,
        arg_params: Params,
        aux_params: Params,
        data: list[DataDesc],
        labels: list[DataDesc],
        allow_missing: bool,
    ) -> Feeder:
        """Changes nothing if the parameters do not fit the graph."""
        self._feeder = None  # first, so that the old parameters make room on a GPU
        executor = self._executor(arg_params | aux_params, data, False)
        if not allow_missing:
            executor.require_parameters()
        executor.infer({desc.name: Form(desc.shape, desc.dtype) for desc in data + labels})
        self._arg_params, self._aux_params, self.params_initialized = arg_params, aux_params, True
        self._feeder = Feeder(executor, data, labels, self._label_names)
        return self._feeder

    def set_params(
        self,
        arg_params: Mapping[str, NDArray] | None,
        aux_params: Mapping[str, NDArray] | None = None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Sets the parameters. Later writes to these arrays do not reach the module.

        Names that the graph lacks are ignored. With `allow_missing` that would hide a misspelling,
        so then it takes `allow_extra` too.
        """
        if self.params_initialized and not force_init:
            warnings.warn("the parameters are set already; pass force_init=True", stacklevel=2)
            return
        known = set(self._symbol.list_inputs())
        extra = sorted({*(arg_params or ()), *(aux_params or ())} - known)
        if extra and allow_missing and not allow_extra:
            raise InvalidValueError(
                f"the graph has no parameter {extra[0]!r}; pass allow_extra=True to ignore it"
            )
        with setting_up():
            args, states = (
                (kept if allow_missing else {})
                | {
                    name: shared(array, f"the parameter '{name}'")
                    for name, array in (given or {}).items()
                    if name in known
                }
                for kept, given in ((self._arg_params, arg_params), (self._aux_params, aux_params))
            )
            self._let_go()
            if self.binded:
                shapes = self._data_shapes, self._label_shapes
                self._install(args, states, *shapes, allow_missing).executor.load()
            else:
                self._arg_params, self._aux_params, self.params_initialized = args, states, True

    def _let_go(self) -> None:
        """Of whatever else holds the parameters, which are about to be replaced."""

    def get_params(self) -> tuple[Params, Params]:
        """The arguments and the auxiliary states. Writes reach the module through set_params."""
        if not self.params_initialized:
            raise MXNetError("the module has no parameters yet; call set_params or init_params")
        args, states = (
            {name: shared(array) for name, array in own.items()}
            for own in (self._arg_params, self._aux_params)
        )
        return args, states

    def load_params(self, fname: str | os.PathLike[str], mmap: bool | None = None) -> None:
        """Sets the parameters from a file. `mmap` is as in model.load_params."""
        self.set_params(*model._read_params(fname, mmap, graph=self._symbol))

    def save_params(self, fname: str | os.PathLike[str]) -> None:
        """Writes the parameters to a file that `load_params` and MXNet read."""
        save_together(lambda: model._write_params(fname, *self.get_params()))

    def _require_bound(self) -> None:
        if not self.binded:
            raise MXNetError("the module is not bound; call bind first")

    def _ready(self) -> Feeder:
        with setting_up():
            self._require_bound()
            return self._feeder or self._install(
                self._arg_params, self._aux_params, self._data_shapes, self._label_shapes, False
            )

    def _run(self, batch: DataBatch) -> tuple[Params, list[NDArray]]:
        """The inputs and the outputs. Only get_outputs reads `_outputs`, as any thread sets it."""
        feeder = self._feeder or self._ready()
        inputs = feeder.inputs(batch)
        self._outputs = outputs = feeder.executor.run(inputs)
        return inputs, outputs

    def _runs(
        self, eval_data: Any, num_batch: int | None, reset: bool
    ) -> Iterator[tuple[Samples, list[NDArray]]]:
        """Each batch with its outputs, which have no padding."""
        for batch in limited(eval_data, num_batch, reset):
            samples = Samples(self._symbol, self._feeder or self._ready(), batch, eval_data)
            self._outputs, outputs = samples.run()
            yield samples, outputs

    def _require_outputs(self) -> list[NDArray]:
        if self._outputs is None:
            raise MXNetError("the module has no outputs yet; call forward")
        return self._outputs

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the last forward pass.

        After `update`, it raises if an output was too large to keep.
        """
        return for_users(self._require_outputs(), merge_multi_context)

    def prepare(self, data_batch: DataBatch, sparse_row_id_fn: Any = None) -> None:
        """Does nothing: a lookup fetches the rows that it needs."""

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: Any = None,
    ) -> Iterator[tuple[list[NDArray], int, DataBatch]]:
        """Yields (outputs, the batch's number, the batch). The outputs have no padding."""
        for number, (samples, outputs) in enumerate(self._runs(eval_data, num_batch, reset)):
            yield outputs, number, samples.batch

    # The graph decides between one array and a list, and a union would make each caller check.
    @overload
    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: Literal[True] = True,
        reset: bool = True,
        always_output_list: Literal[False] = False,
        sparse_row_id_fn: Any = None,
    ) -> NDArray | Any: ...
    @overload
    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: Literal[True] = True,
        reset: bool = True,
        *,
        always_output_list: Literal[True],
        sparse_row_id_fn: Any = None,
    ) -> list[NDArray]: ...
    @overload
    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> list[Any] | Any: ...
    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for all batches, joined and still lazy: one array, or a list of several.

        A bare array counts as one batch, and gives the first output unless `always_output_list`.
        Without `merge_batches`, the result holds a list of outputs for each batch.
        """
        if isinstance(eval_data, NDArray | np.ndarray):
            _, outputs = self._run(DataBatch([eval_data]))
            return list(outputs) if always_output_list else outputs[0]
        first, batches = None, []
        for samples, outputs in self._runs(eval_data, num_batch, reset):
            first = first or samples
            batches.append(outputs)
        if first is None or not merge_batches:
            return batches
        outputs = joined(batches, first)
        return outputs[0] if len(outputs) == 1 and not always_output_list else outputs

    def predict_all(self, eval_data: Any, over: str, items: Any = None) -> NDArray:
        """For a model that scores pairs: the lazy scores of each row with each item.

        The input `over` takes every id of its table, or else each of `items`, which are ids or rows
        of features. `eval_data` gives the other inputs: an iterator, a batch, a dictionary or one
        array. What depends on one side alone is computed for that side, not for each pair.
        """
        feeder = self._feeder or self._ready()
        given = _pairs.rows_of(eval_data, feeder.data_names, over)
        given |= {} if items is None else {over: _pairs.as_array(items)}
        inputs = {}
        for name, array in given.items():
            bound = feeder.bound[name]
            if math.prod(array.shape[1:]) == math.prod(bound.shape[1:]) == 1:
                array = array.reshape(len(array), *bound.shape[1:])
            inputs[name] = feeder.executor.converted(name, array, bound.dtype)
        listed, shape = inputs.pop(over, None), feeder.bound[over].shape
        return _pairs.all_pairs(self._symbol, feeder.executor, inputs, over, listed, shape)
