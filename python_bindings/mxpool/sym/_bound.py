"""What Symbol.bind gives: MXNet's Executor."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .. import _core, nd
from .._checks import STYPES
from .._dtypes import dtype_code
from .._errors import InvalidTypeError, InvalidValueError
from .._transaction import Transaction
from ..context import Context, _key_of
from ..nd._array import NDArray, handle_of, no_gradient, shared, wrap
from . import _inference
from ._gradients import PassState, drawing_again, head_gradients, requests_by_name
from ._runner import Ids, Runner

if TYPE_CHECKING:
    from ._symbol import Symbol

Arrays: TypeAlias = Sequence[NDArray] | Mapping[str, NDArray]


def _by_name(what: str, given: Arrays | None, names: list[str]) -> dict[str, NDArray]:
    if isinstance(given, list | tuple):
        if len(given) != len(names):
            raise InvalidValueError(f"{what} has {len(given)} arrays, but the graph takes {names}")
        given = dict(zip(names, given, strict=True))
    if not isinstance(given, Mapping | None):
        raise InvalidTypeError(f"{what} must be a list or a dict, not {type(given).__name__}")
    arrays = {name: given[name] for name in names if given and name in given}
    for name, array in arrays.items():
        handle_of(f"'{name}' in {what}", array)
    return arrays


def _overwrite(name: str, target: NDArray, source: Any) -> None:
    if not isinstance(source, NDArray):
        source = nd.array(source, Context("cpu"), target.dtype)
    if source.shape != target.shape:
        raise InvalidValueError(
            f"'{name}' is bound with shape {target.shape}, but got {source.shape}; use reshape"
        )
    source.copyto(target)


class BoundSymbol:
    """A graph with an array for each variable. Writes to those reach the next `forward`."""

    def __init__(
        self,
        symbol: "Symbol",
        ctx: Context,
        args: Arrays,
        aux_states: Arrays | None,
        grad_req: Any,
        args_grad: Arrays | None = None,
        makes_grads: bool = False,
        clip_ids: bool = False,
    ) -> None:
        """With `makes_grads`, arguments that `args_grad` lacks get a gradient too."""
        _key_of(ctx)
        self._symbol, self._ctx = symbol, ctx
        self._ids: Ids = "clip" if clip_ids else "as saved"
        self._runner = Runner(symbol._outputs, self._ids)
        self.arg_dict = _by_name("args", args, symbol.list_arguments())
        self.aux_dict = _by_name("aux_states", aux_states, symbol.list_auxiliary_states())
        self._given_grads = _by_name("args_grad", args_grad, symbol.list_arguments())
        self._requests = requests_by_name(grad_req, symbol.list_arguments(), "null")
        self._makes_grads = makes_grads
        self._heads: list[_core.Array] = []
        self._variables: list[_core.Array] = []
        self._outputs: list[NDArray] | None = None
        # Whether the last forward pass trained, and the random state before it.
        self._last_pass: tuple[bool, tuple[int, int]] | None = None
        arrays = self.arg_dict | self.aux_dict
        if missing := [name for name in self._runner.inputs if name not in arrays]:
            raise InvalidValueError(f"bind: no array was given for {', '.join(missing)}")
        _core.infer_run(
            symbol._outputs,
            {name: array.shape for name, array in arrays.items()},
            {name: dtype_code(array.dtype) for name, array in arrays.items()},
        )

    @property
    def arg_arrays(self) -> list[NDArray]:
        return list(self.arg_dict.values())

    @property
    def aux_arrays(self) -> list[NDArray]:
        return list(self.aux_dict.values())

    @functools.cached_property
    def grad_dict(self) -> dict[str, NDArray | None]:
        """Each argument's gradient, or None. Those of simple_bind take no memory until written."""
        grads = dict.fromkeys(self._requests) | self._given_grads
        usages = _core.usages(self._symbol._outputs, {})
        for name, array in self.arg_dict.items():
            if self._makes_grads and grads[name] is None and self._requests[name] != "null":
                is_dense = usages[name].has_dense_gradient and array.stype != "row_sparse"
                grads[name] = wrap(no_gradient(array._handle, STYPES[not is_dense]))
        return grads

    @property
    def grad_arrays(self) -> list[NDArray | None]:
        return list(self.grad_dict.values())

    @property
    def outputs(self) -> list[NDArray]:
        """Those of the last `forward`."""
        return self.forward() if self._outputs is None else self._outputs

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copies the keywords into those arguments. The outputs are new arrays, and lazy."""
        self.copy_params_from(kwargs)
        random = _core.random_state()
        if is_train:
            states = [handle_of(name, array) for name, array in self.aux_dict.items()]
            with Transaction() as step:
                step.on_failure(self._go_back, PassState.of(states))
                self._record(self.aux_dict, True)
                outputs = [wrap(_core.detached(head)) for head in self._heads]
        else:
            outputs = self._runner.run(self.arg_dict | self.aux_dict)
        self._outputs, self._last_pass = outputs, (bool(is_train), random)
        return outputs

    def _go_back(self, before: PassState) -> None:
        self._heads, self._variables = [], []
        before.restore()

    @functools.cached_property
    def _training_runner(self) -> Runner:
        return Runner(self._symbol._outputs, self._ids, with_labels=True)

    def _record(self, aux_states: Mapping[str, NDArray], is_train: bool) -> None:
        arrays = {name: array.detach() for name, array in {**self.arg_dict, **aux_states}.items()}
        variables = []
        for name, grad in self.grad_dict.items():
            if grad is not None and name in arrays and self._requests[name] != "null":
                variables.append(handle_of(name, arrays[name]))
                _core.mark_variable(
                    variables[-1], handle_of(name, grad), self._requests[name] == "add"
                )
        self._heads = [head._handle for head in self._training_runner.record(arrays, is_train)]
        self._variables = variables

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Writes or adds to all the gradients, or to none.

        They are those of the last `forward`, in the mode that it ran in. Without one, `is_train`
        gives the mode.
        """
        is_asked = any(request != "null" for request in self._requests.values())
        if is_asked and not self._given_grads and not self._makes_grads:
            raise InvalidValueError("no argument has a gradient; bind with args_grad and grad_req")
        if not self._heads:
            # No record is kept between passes, since it would make each write to a weight copy it.
            was_training, random = self._last_pass or (bool(is_train), _core.random_state())
            with drawing_again(random):
                states = {name: shared(array) for name, array in self.aux_dict.items()}
                self._record(states, was_training)
        given = head_gradients(out_grads, len(self._heads))
        if self._variables:
            _core.backward(self._heads, given, True, self._variables)
        self._heads, self._variables = [], []

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        # Else a write would first copy the arrays that they hold.
        self._outputs, self._last_pass, self._heads, self._variables = None, None, [], []
        for given, own in ((arg_params, self.arg_dict), (aux_params or {}, self.aux_dict)):
            for name, source in given.items():
                if name in own:
                    _overwrite(name, own[name], source)
                elif not allow_extra_params:
                    raise InvalidValueError(f"nothing is bound as '{name}'")

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any
    ) -> "BoundSymbol":
        """Another binding for these shapes, which shares the arrays whose shapes stay."""
        arrays = self.arg_dict | self.aux_dict
        for name, shape in _complete_shapes(self._symbol, kwargs).items():
            if name not in arrays or arrays[name].shape == shape:
                continue
            if name not in kwargs and not partial_shaping:
                raise InvalidValueError(
                    f"'{name}' would change its shape to {shape}; name it, or pass partial_shaping"
                )
            arrays[name] = nd.zeros(shape, self._ctx, arrays[name].dtype, stype=arrays[name].stype)
        grads = {}
        for name, grad in self.grad_dict.items():
            if grad is not None and name in arrays:
                stays = grad.shape == arrays[name].shape
                grads[name] = grad if stays else wrap(no_gradient(arrays[name]._handle, grad.stype))
        given = self._symbol, self._ctx, arrays, arrays, self._requests, grads
        return BoundSymbol(*given, clip_ids=self._ids == "clip")


def _complete_shapes(symbol: "Symbol", given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    Runner(symbol._outputs)  # raises, naming any unsupported operators
    variables, _ = _inference.shapes_of(symbol, (), given)
    if names := _inference.left_open(variables):
        raise InvalidValueError(f"cannot infer the shapes of {names}; give them")
    return {name: tuple(shape or ()) for name, shape in variables.items()}


def bind_zeros(
    symbol: "Symbol",
    ctx: Context,
    shapes: Mapping[str, Any],
    dtypes: Mapping[str, Any],
    stypes: Mapping[str, str],
    given: Mapping[str, NDArray],
    grad_req: Any,
    clip_ids: bool,
) -> BoundSymbol:
    """Takes a variable's array from `given` if that has one, and else makes zeros."""
    found, _ = _inference.dtypes_of(symbol, (), dtypes, True)
    usages = _core.usages(symbol._outputs, {})
    arrays = dict(given)
    for name, shape in _complete_shapes(symbol, shapes).items():
        if name not in given:
            stype = stypes.get(name, STYPES[usages[name].stype or 0])
            arrays[name] = nd.zeros(shape, ctx, found[name], stype=stype)
    return BoundSymbol(symbol, ctx, arrays, arrays, grad_req, makes_grads=True, clip_ids=clip_ids)
