"""The passes of a training step: forward, backward, and the update."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core, nd
from .._dtypes import is_narrow_float
from .._errors import MXNetError
from .._transaction import Transaction
from ..metric._facts import RowFacts, WideOutput
from ..nd._array import NDArray, wrap
from ..optimizer import Updater
from ..sym._gradients import PassState, head_gradients
from ._feeding import Feeder
from ._outputs import settled


class _Point(NamedTuple):
    """Where a step was before a forward pass."""

    state: PassState
    sums: dict[int, NDArray] | None  # the gradients that earlier passes have added up
    start: PassState | None


class _Gradients(dict[str, NDArray]):
    """Assigning to a name writes to that gradient, or the update would not see it."""

    def __setitem__(self, name: str, values: NDArray) -> None:
        if values is not self[name]:
            self[name][:] = values


class Trainer:
    """Holds one step's record and gradients. Nothing that reads a weight outlives the update.

    A failed pass leaves the step as it was before that pass's forward half. A failed update takes
    back the whole step, which may then be run again from its first pass or from the update.
    """

    def __init__(
        self,
        feeder: Feeder,
        indices: Mapping[str, int],
        added: Collection[str],
        state_names: Collection[str],
        wanted_inputs: Sequence[str],
    ) -> None:
        """`indices` has the optimiser's number for each parameter that is trained.

        The gradients of those in `added` are summed until the update.
        """
        self.feeder = feeder
        executor = feeder.executor
        self._names, self._indices = list(indices), list(indices.values())
        self._weights = [executor.params[name] for name in indices]
        self._variables = [executor.variable(name) for name in indices]
        self._added = [place for place, name in enumerate(indices) if name in added]
        self._states = [
            array._handle for name, array in executor.params.items() if name in state_names
        ]
        self._wanted_inputs = wanted_inputs
        self.needs_gradients = bool(indices or wanted_inputs)
        self._inputs: list[NDArray] = []
        self._heads: list[_core.Array] = []
        self._gradients: dict[int, NDArray] | None = None
        self._before_pass: _Point | None = None
        self._start: PassState | None = None  # before the first pass whose gradients are held
        self._taken_back: PassState | None = None  # after the passes, if their update failed
        self.input_gradients: list[NDArray] | None = None

    def forget_record(self) -> None:
        self._heads, self._inputs, self._before_pass = [], [], None

    def _sums(self) -> dict[int, NDArray] | None:
        if self._gradients is None or self._taken_back is not None:
            return None
        return {i: self._gradients[i] for i in self._added if i in self._gradients} or None

    def abandon_pass(self) -> None:
        """Takes back the last forward pass and its gradients, unless an update has used them."""
        if (point := self._before_pass) is not None:
            point.state.restore()
            self._gradients, self._start, self._taken_back = point.sums, point.start, None
        self.forget_record()

    def forward(self, inputs: dict[str, NDArray], is_train: bool = True) -> list[NDArray]:
        """If it fails, the caller must abandon the pass, as after a failure of `backward`."""
        self.forget_record()
        self._before_pass = point = _Point(PassState.of(self._states), self._sums(), self._start)
        if self._taken_back is not None:
            self._gradients = self._taken_back = None
        if point.sums is None:
            self._start = point.state
        self.input_gradients = None
        if self._wanted_inputs:
            inputs = inputs | {name: _as_variable(inputs[name]) for name in self._wanted_inputs}
            self._inputs = [inputs[name] for name in self._wanted_inputs]
        outputs = self.feeder.executor.run(inputs, recording=is_train)
        self._heads = [output._handle for output in outputs]
        return [self._unrecorded(head, inputs) for head in self._heads]

    def _unrecorded(self, head: _core.Array, inputs: Mapping[str, NDArray]) -> NDArray:
        """Detaches an output, since users may keep it, and its record would hold the weights."""
        if not (facts := _core.row_facts(head)):
            return wrap(_core.detached(head))
        output = WideOutput(_core.detached(head))
        logs, ranks, best = map(NDArray, facts)
        labels = [inputs[name].copy() for name in self.feeder.label_names]
        output.facts = RowFacts(logs, ranks, best, labels)
        return output

    def backward(self, out_grads: Any) -> None:
        if self._before_pass is None:
            raise MXNetError("backward needs a forward pass before it")
        given = head_gradients(out_grads, len(self._heads))
        wanted = self._variables + [array._handle for array in self._inputs]
        self._gradients = self._sums()  # the others make room
        found = _core.differentiate(self._heads, given, wanted, True) if wanted else []
        count = len(self._variables)
        gradients = {i: wrap(each) for i, each in enumerate(found[:count]) if each is not None}
        for place, earlier in (self._gradients or {}).items():
            gradients[place] = gradients[place] + earlier if place in gradients else earlier
        self._gradients = gradients
        if self._inputs:
            self.input_gradients = [
                nd.zeros(array.shape, array.context, array.dtype) if each is None else wrap(each)
                for array, each in zip(self._inputs, found[count:], strict=True)
            ]

    def _require_gradients(self) -> dict[int, NDArray]:
        if self._gradients is None:
            raise MXNetError("there are no gradients; call forward_backward after each update")
        return self._gradients

    def gradients(self) -> dict[str, NDArray]:
        return _Gradients({self._names[i]: each for i, each in self._require_gradients().items()})

    def scale_gradients(self, factor: float) -> None:
        gradients, scaled = self._require_gradients().values(), []
        for each in gradients:
            is_narrow = is_narrow_float(each.dtype)  # which might round the factor to 0
            wide = each.astype(np.float32) if is_narrow else each
            scaled.append((wide * factor).astype(each.dtype, copy=False)._handle)
        _core.overwrite_all([each._handle for each in gradients], scaled)

    def _take_back(
        self, start: PassState | None, end: PassState, gradients: dict[int, NDArray]
    ) -> None:
        if start is not None:
            start.restore()
        self._start, self._taken_back, self._gradients = start, end, gradients

    def update(self, step: Transaction, updater: Updater, let_go: Callable[[], None]) -> None:
        """`let_go` releases whatever else reads the weights."""
        gradients = self._require_gradients()
        end = self._taken_back or PassState.of(self._states)
        step.on_failure(self._take_back, self._start, end, gradients)
        if self._taken_back is not None:
            end.restore()
        self.forget_record()
        self._gradients = self._start = self._taken_back = None
        let_go()
        if self.input_gradients:
            self.input_gradients = list(map(settled, self.input_gradients))
        indices, weights = self._indices, self._weights
        if list(gradients) != list(range(len(indices))):
            indices, weights = [indices[i] for i in gradients], [weights[i] for i in gradients]
        updater._step(step, indices, list(gradients.values()), weights)


def _as_variable(array: NDArray) -> NDArray:
    """An alias marked for gradients, leaving the caller's unmarked."""
    array = array.detach()
    _core.mark_variable(array._handle, None, False)
    return array
