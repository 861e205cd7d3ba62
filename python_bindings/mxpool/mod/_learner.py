"""The part of MXNet's Module that binds for training, and makes one step at a time."""

import math
import warnings
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .. import _core
from .. import optimizer as optimizers
from .._checks import finite
from .._dtypes import is_float
from .._errors import InvalidTypeError, InvalidValueError, MXNetError, UnsupportedError
from .._transaction import Transaction
from ..context import Context
from ..io import DataBatch, DataDesc
from ..nd import NDArray
from ..nd._array import shared
from ..sym import Symbol
from ..sym._gradients import drawing_again, requests_by_name
from ._executor import setting_up
from ._feeding import Feeder
from ._outputs import for_users, settled
from ._predictor import Params, Predictor, names_in
from ._training import Trainer

DEFAULT_RATES = (("learning_rate", 0.01),)


class Optimising(NamedTuple):
    """What modules that train together share."""

    updater: optimizers.Updater
    indices: dict[str, int]  # the optimiser's number for each parameter
    given: tuple[Any, dict[str, Any]]  # the arguments of init_optimizer


class Learner(Predictor):
    """A predictor with gradients and an optimiser."""

    def __init__(
        self,
        symbol: Symbol,
        data_names: Iterable[str] | None,
        label_names: Iterable[str] | None,
        context: Context | Sequence[Context] | None,
        fixed_param_names: Iterable[str] | None,
        clip_ids: bool,
    ) -> None:
        super().__init__(symbol, data_names, label_names, context, clip_ids)
        self._fixed_names = names_in("fixed_param_names", fixed_param_names)
        if strangers := [name for name in self._fixed_names if name not in symbol.list_arguments()]:
            raise InvalidValueError(f"fixed_param_names has {strangers}, which are no arguments")
        fed = self._data_names + self._label_names
        self._param_names = [
            name for name in dict.fromkeys(symbol.list_arguments()) if name not in fed
        ]
        self._indices = {name: index for index, name in enumerate(self._param_names)}
        self._requests: dict[str, str] = {}
        self._trainer: Trainer | None = None
        self._optimising: Optimising | None = None
        self._states_to_load: str | None = None
        # The inputs of a forward pass that did not train, and the random state before it.
        self._unrecorded: tuple[dict[str, NDArray], tuple[int, int]] | None = None
        self._sharers: weakref.WeakSet[Learner] = weakref.WeakSet()  # empty, or with this one
        self.for_training = self.inputs_need_grad = False
        self.optimizer_initialized = False

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: "Learner | None" = None,
        grad_req: Any = "write",
    ) -> None:
        """Checks the graph against these shapes, and allocates nothing. Batches may differ."""
        if self.binded and not force_rebind:
            warnings.warn("the module is bound already; pass force_rebind=True", stacklevel=2)
            return
        requests = requests_by_name(grad_req, self._symbol.list_arguments(), "write")
        source = shared_module or self
        with setting_up():
            self._bind(data_shapes, label_shapes, source._lend_params())
            self._let_go()
            self.for_training, self.inputs_need_grad = bool(for_training), bool(inputs_need_grad)
            self._requests = requests
            if source is not self:
                self._sharers = source._admit(self)
                if source.optimizer_initialized:
                    self.borrow_optimizer(source)

    def _lend_params(self) -> tuple[Params, Params] | None:
        return (self._arg_params, self._aux_params) if self.params_initialized else None

    def _admit(self, sharer: "Learner") -> "weakref.WeakSet[Learner]":
        """Returns the modules that hold the same parameters from now on."""
        self._sharers.update((self, sharer))
        return self._sharers

    def borrow_optimizer(self, shared_module: "Learner") -> None:
        """Trains with another module's optimiser and its states, which go by the names."""
        updater, indices, _ = optimising = shared_module._require_optimizer()
        for name in self._param_names:
            updater.optimizer.idx2name.setdefault(indices.setdefault(name, len(indices)), name)
        updater.optimizer._follow(self._symbol)
        self._let_go()
        self._optimising, self._indices, self.optimizer_initialized = optimising, indices, True

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Binds the module to other shapes, and keeps its parameters."""
        for_training = self.for_training or not self.binded
        settings = for_training, self.inputs_need_grad, True, None, self._requests
        self.bind(data_shapes, label_shapes, *settings)

    def _let_go(self) -> None:
        self._trainer = self._unrecorded = None

    @property
    def _optimizer(self) -> optimizers.Optimizer | None:
        """Where MXNet's scripts look for it."""
        return None if self._optimising is None else self._optimising.updater.optimizer

    def _require_optimizer(self) -> Optimising:
        if self._optimising is None:
            raise MXNetError("the module has no optimiser; call init_optimizer first")
        return self._optimising

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Runs the graph on a batch. `get_outputs` gives the results.

        By default it trains if the batch has the graph's labels, and the module has an optimiser
        or was bound with `inputs_need_grad`.
        """
        if is_train is None:
            has_labels = not self._label_names or bool(getattr(data_batch, "label", None))
            wants_grads = self.optimizer_initialized or self.inputs_need_grad
            is_train = wants_grads and self.for_training and has_labels
        if is_train:
            with self._new_pass():
                trainer = self._trainer or self._start_training()
                self._outputs = self._unrecorded = None  # first, so that they make room
                self._outputs = trainer.forward(trainer.feeder.inputs(data_batch))
            return
        self._unrecorded = None
        if self._trainer is not None:
            self._trainer.forget_record()
        random = _core.random_state()
        inputs, _ = self._run(data_batch)
        if self.for_training:
            self._unrecorded = {name: shared(array) for name, array in inputs.items()}, random

    def _this_pass(self) -> Transaction:
        """A block whose failure takes back the forward pass that is under way."""
        block = Transaction()
        block.on_failure(self._abandon_pass)
        return block

    def _new_pass(self) -> Transaction:
        if self._trainer is not None:
            self._trainer.forget_record()
        return self._this_pass()

    def _abandon_pass(self) -> None:
        if self._trainer is not None:
            self._trainer.abandon_pass()

    def _start_training(self) -> Trainer:
        """From here on the module, its sharers and their executors hold the very same arrays."""
        self._require_bound()
        if not self.for_training:
            raise MXNetError("the module was bound with for_training=False; bind it again")
        params = self._arg_params | self._aux_params
        executor = self._executor(params, self._data_shapes, True)
        if executor.missing:
            raise InvalidValueError(
                f"training needs {', '.join(map(repr, executor.missing))}; name each label in "
                "label_names, and give each parameter through init_params"
            )
        indices = {
            name: self._indices[name]
            for name in self._param_names
            if name not in self._fixed_names
            and self._requests[name] != "null"
            and is_float(params[name].dtype)
        }
        states = self._symbol.list_auxiliary_states()
        with setting_up():
            self._feeder = self._outputs = None
            executor.load([*indices, *states])
            for module in self._sharers or (self,):
                module._adopt(executor.params)
        self._trainer = Trainer(
            Feeder(executor, self._data_shapes, self._label_shapes, self._label_names),
            indices,
            [name for name in indices if self._requests[name] == "add"],
            states,
            [desc.name for desc in self._data_shapes] if self.inputs_need_grad else [],
        )
        return self._trainer

    def _adopt(self, params: Params) -> None:
        for own in (self._arg_params, self._aux_params):
            own.update({name: params[name] for name in own if name in params})
        self._feeder = None
        held = self._trainer.feeder.executor.params if self._trainer else {}
        if any(array is not params.get(name, array) for name, array in held.items()):
            self._trainer = None

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_RATES,
        force_init: bool = False,
    ) -> None:
        """Sets the optimiser that `update` uses.

        One that is given by name divides the gradients by the batch size. `kvstore` has no effect.
        """
        if self.optimizer_initialized and not force_init:
            warnings.warn("the optimiser is set already; pass force_init=True", stacklevel=2)
            return
        if isinstance(kvstore, str) and kvstore.startswith("dist"):
            raise UnsupportedError(f"kvstore '{kvstore}' is not supported: one process trains")
        if self._trainer is None:
            self._start_training()
        given = optimizer, dict(optimizer_params or ())
        names, scale = dict(enumerate(self._indices)), 1 / self._batch_size()
        if isinstance(optimizer, str):
            settings = {"rescale_grad": scale} | dict(optimizer_params or ())
            optimizer = optimizers.create(
                optimizer, sym=self._symbol, param_idx2name=names, **settings
            )
        elif not isinstance(optimizer, optimizers.Optimizer):
            raise InvalidTypeError(f"optimizer must be a name or an Optimizer, not {optimizer!r}")
        elif not math.isclose(optimizer.rescale_grad, scale):
            message = f"rescale_grad is {optimizer.rescale_grad}, and 1 / batch size is {scale}"
            warnings.warn(f"the optimiser's {message}", stacklevel=2)
        optimizer.idx2name = optimizer.idx2name or names
        optimizer._follow(self._symbol)
        updater = optimizers.get_updater(optimizer)
        if self._states_to_load is not None:
            updater.load(self._states_to_load)
        self._optimising = Optimising(updater, self._indices, given)
        self._states_to_load, self.optimizer_initialized = None, True

    def _batch_size(self) -> int:
        axes = ((desc.shape, DataDesc.get_batch_axis(desc.layout)) for desc in self._data_shapes)
        return next((shape[axis] for shape, axis in axes if 0 <= axis < len(shape)), 1) or 1

    def backward(self, out_grads: Any = None) -> None:
        """Computes the gradients of the last forward pass, in the mode that it ran in.

        `out_grads` are for outputs that are not losses, which otherwise take ones.
        """
        outputs, unrecorded = self._outputs, self._unrecorded
        trainer = self._trainer or self._start_training()
        if self._param_names and not trainer.needs_gradients:
            raise InvalidValueError("nothing needs a gradient: no parameter is left to train")
        with self._this_pass():
            if unrecorded is not None:
                self._outputs, (inputs, random) = outputs, unrecorded
                with drawing_again(random):
                    trainer.forward(inputs, is_train=False)
            trainer.backward(out_grads)

    def forward_backward(self, data_batch: DataBatch) -> None:
        """A forward pass for training, and then the backward pass."""
        with self._new_pass():
            self.forward(data_batch, is_train=True)
            self.backward()

    def get_grads(self) -> dict[str, NDArray]:
        """The gradients that `update` will use, by name. Writes to them reach it.

        They are sums over the batch, before the optimiser's `rescale_grad`.
        """
        return (self._trainer or self._start_training()).gradients()

    def clip_by_global_norm(self, max_norm: float = 1.0) -> float:
        """Scales those gradients so that together their Euclidean norm is at most `max_norm`.

        Returns the norm that they had.
        """
        if finite("max_norm", max_norm) <= 0:
            raise InvalidValueError(f"max_norm must be positive, not {max_norm}")
        trainer = self._trainer or self._start_training()
        norms = {
            name: each.norm(out_dtype="float64").item() for name, each in self.get_grads().items()
        }
        if broken := [name for name, norm in norms.items() if not math.isfinite(norm)]:
            raise InvalidValueError(f"the gradients of {broken} are not finite, so none is clipped")
        if (total := math.hypot(*norms.values())) > max_norm:
            trainer.scale_gradients(max_norm / total)
        return total

    def update(self) -> None:
        """Changes all weights in place, and uses up the gradients.

        If it fails, the whole step is taken back. Run it again, from its first pass or from here.
        """
        updater = self._require_optimizer().updater
        with Transaction() as step:
            (self._trainer or self._start_training()).update(step, updater, self._settle_outputs)

    def _settle_outputs(self) -> None:
        for module in self._sharers or (self,):
            module._release_weights()

    def _release_weights(self) -> None:
        self._unrecorded = None
        if self._outputs is not None:
            self._outputs = list(map(settled, self._outputs))

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The last backward pass's gradients of the data."""
        if not self.inputs_need_grad:
            raise MXNetError("the data has no gradients; bind with inputs_need_grad=True")
        if self._trainer is None or self._trainer.input_gradients is None:
            raise MXNetError("the data has no gradients yet; call backward")
        return for_users(self._trainer.input_gradients, merge_multi_context)
