"""The part of MXNet's Module that initialises, saves, scores and fits."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .. import metric, model
from .._checks import integer
from .._errors import InvalidTypeError, UnsupportedError
from .._transaction import save_together
from ..context import Context
from ..initializer import Uniform
from ..io import DataBatch
from ..nd import NDArray
from ..sym import Symbol
from . import _fitting
from ._first_params import first_params
from ._learner import DEFAULT_RATES, Learner
from ._predictor import DEFAULT_LABELS


class Module(Learner):
    """A graph with its parameters. Its outputs are lazy, and stay valid while they are kept.

    Of a list of contexts, the first is used. Threads may share `predict` and `iter_predict`, but
    not `forward` with `get_outputs`, nor training. An id outside an Embedding's table raises,
    unless `clip_ids` lets it take the nearest row.
    """

    __module__ = "mxpool.mod"

    def __init__(
        self,
        symbol: Symbol,
        data_names: Iterable[str] | None = ("data",),
        label_names: Iterable[str] | None = DEFAULT_LABELS,
        logger: Any = None,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Any = None,
        fixed_param_names: Iterable[str] | None = None,
        state_names: Iterable[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
        *,
        clip_ids: bool = False,
    ) -> None:
        if state_names:
            raise UnsupportedError("state_names is not supported; name the states as data")
        super().__init__(symbol, data_names, label_names, context, fixed_param_names, clip_ids)
        self.logger = logger or logging.getLogger()

    @staticmethod
    def load(
        prefix: str | os.PathLike[str],
        epoch: int,
        load_optimizer_states: bool = False,
        mmap: bool | None = None,
        **kwargs: Any,
    ) -> "Module":
        """A module with a checkpoint's graph and parameters.

        The optimiser's states are read by init_optimizer. `mmap` is as in model.load_params. The
        other keywords go to the constructor.
        """
        symbol, arg_params, aux_params = model.load_checkpoint(prefix, epoch, mmap)
        module = Module(symbol, **kwargs)
        module.set_params(arg_params, aux_params)
        if load_optimizer_states:
            module._resume_from(model._states_path(prefix, epoch))
        return module

    def _resume_from(self, states: str) -> None:
        self._states_to_load = states

    def init_params(
        self,
        initializer: Any = None,
        arg_params: Mapping[str, NDArray] | None = None,
        aux_params: Mapping[str, NDArray] | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Initialises the parameters, by Uniform(0.01) by default, or takes the given ones.

        With `arg_params`, only `allow_missing` and an initialiser together fill in what they lack:
        whole parameters, and the last rows of tables that have grown.
        """
        fills_in = allow_missing and initializer is not None and self.binded
        if arg_params is not None and not fills_in:
            self.set_params(arg_params, aux_params, allow_missing, force_init, allow_extra=True)
        elif force_init or not self.params_initialized:
            self._require_bound()
            params = first_params(
                self._symbol,
                self._data_names + self._label_names,
                self._data_shapes + self._label_shapes,
                self._context,
                Uniform(0.01) if initializer is None else initializer,
                {**(arg_params or {}), **(aux_params or {})},
            )
            self.set_params(*params)
        elif initializer is not None:
            warnings.warn("the parameters are set already; pass force_init=True", stacklevel=2)

    def save_checkpoint(
        self,
        prefix: str | os.PathLike[str],
        epoch: int,
        save_optimizer_states: bool = False,
        remove_amp_cast: bool = False,
    ) -> None:
        """Writes the graph and the parameters, and the optimiser's states if asked.

        If that fails, an earlier checkpoint of the same name stays whole.
        """
        contents = self._symbol, *self.get_params()
        writers = list(model._checkpoint_writers(prefix, epoch, *contents, remove_amp_cast))
        if save_optimizer_states:
            updater = self._require_optimizer().updater
            writers.append(lambda: updater._write(model._states_path(prefix, epoch)))
        save_together(*writers)

    def save_optimizer_states(self, fname: str | os.PathLike[str]) -> None:
        """Writes the optimiser's states, its counts of updates and the random state.

        Training resumes exactly from them.
        """
        self._require_optimizer().updater.save(fname)

    def load_optimizer_states(self, fname: str | os.PathLike[str]) -> None:
        """Resumes the optimiser from what `save_optimizer_states` wrote."""
        self._require_optimizer().updater.load(fname)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Adds the last forward pass's outputs, with these labels, to the metric."""
        given = labels[0] if pre_sliced else labels
        given = [given] if isinstance(given, NDArray) else given or ()
        # Labels that the graph does not take may still serve a metric.
        names = [desc.name for desc in self._label_shapes] or self._label_names
        eval_metric.update_dict(
            dict(zip(names or range(len(given)), given, strict=False)),
            dict(zip(self._output_names, self._require_outputs(), strict=True)),
        )

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> list[tuple[str, Any]]:
        """Evaluates a metric over the data without its padding, and gives (name, value) pairs."""

        def batches() -> Iterator[tuple[DataBatch, Any]]:
            for samples, outputs in self._runs(eval_data, num_batch, reset):
                self._outputs = outputs
                yield samples.batch, samples.labels()

        return _fitting.score(
            self,
            eval_data,
            batches(),
            metric.create(eval_metric),
            epoch,
            _fitting.callbacks("batch_end_callback", batch_end_callback),
            _fitting.callbacks("score_end_callback", score_end_callback),
        )

    def _step(self, batch: DataBatch, eval_metric: metric.EvalMetric) -> None:
        """The metric comes before the update, so that users' own can read any output."""
        with self._new_pass():
            self.forward_backward(batch)
            self.update_metric(eval_metric, batch.label)
            self.update()

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_RATES,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = None,
        arg_params: Mapping[str, NDArray] | None = None,
        aux_params: Mapping[str, NDArray] | None = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Binds and initialises if need be, and trains from `begin_epoch` up to `num_epoch`."""
        epochs = range(integer("begin_epoch", begin_epoch), integer("num_epoch", num_epoch))
        if monitor is not None:
            raise UnsupportedError("monitor is not supported; use batch_end_callback")
        if not hasattr(train_data, "provide_data"):
            raise InvalidTypeError(
                f"train_data must be a DataIter, not {type(train_data).__name__}"
            )
        batch_end = _fitting.callbacks("batch_end_callback", batch_end_callback)
        epoch_end = _fitting.callbacks("epoch_end_callback", epoch_end_callback)
        trained = metric.create(eval_metric)
        validated = metric.create(eval_metric if validation_metric is None else validation_metric)
        if force_rebind or not self.binded:
            labels = getattr(train_data, "provide_label", None)
            self.bind(train_data.provide_data, labels, force_rebind=force_rebind)
        if force_init or arg_params is not None or not self.params_initialized:
            initializer = Uniform(0.01) if initializer is None else initializer
            self.init_params(initializer, arg_params, aux_params, allow_missing, force_init)
        asked = optimizer, dict(optimizer_params or ())
        if not self.optimizer_initialized:
            self.init_optimizer(kvstore, optimizer, optimizer_params)
        elif asked not in (("sgd", dict(DEFAULT_RATES)), self._require_optimizer().given):
            message = "fit keeps the optimiser that is set; call init_optimizer(force_init=True)"
            warnings.warn(message, stacklevel=2)
        count = None
        for epoch in epochs:
            count = _fitting.train_epoch(
                self, self._step, train_data, trained, epoch, batch_end, count
            )
            for callback in epoch_end:
                callback(epoch, self._symbol, *self.get_params())
            if eval_data is not None:
                ends = eval_batch_end_callback, eval_end_callback
                for name, value in self.score(eval_data, validated, None, *ends, epoch=epoch):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()
