"""The passes of a training step: forward, backward, and the update."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from . import _core, nd
from ._errors import InvalidValueError, MXNetError
from ._feeding import Feeder
from ._outputs import RowFacts, WideOutput, settled
from .nd._array import NDArray, wrap
from .optimizer import Updater
from .sym._gradients import head_gradients, recorded


class Trainer:
    """Holds one step's record and gradients. Nothing that reads a weight outlives the update."""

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
        self._indices = list(indices.values())
        self._weights = [executor.params[name] for name in indices]
        self._variables = [executor.variable(name) for name in indices]
        self._added = [place for place, name in enumerate(indices) if name in added]
        self._states = [array for name, array in executor.params.items() if name in state_names]
        self._wanted_inputs = wanted_inputs
        self._inputs: list[NDArray] = []
        self._heads: list[_core.Array] = []
        self._gradients: dict[int, NDArray] | None = None
        self._before: tuple[tuple[int, int], list[NDArray]] | None = None
        self.input_gradients: list[NDArray] | None = None

    def forget_record(self) -> None:
        self._heads, self._inputs = [], []

    def keep(self) -> None:
        """Makes the effects of earlier passes permanent, so that `undo` leaves them alone."""
        self._before = None

    def undo(self) -> None:
        """Takes back what an unfinished step did to the moving statistics and the random state."""
        self.forget_record()
        if self._before is not None:
            random_state, states = self._before
            _core.set_random_state(*random_state)
            for old, state in zip(states, self._states, strict=True):
                old.copyto(state)
            self._before = None

    def forward(self, batch: Any) -> list[NDArray]:
        self._heads, self._before, self.input_gradients = [], None, None
        inputs = self.feeder.inputs(batch)
        if self._wanted_inputs:
            inputs |= {name: _as_variable(inputs[name]) for name in self._wanted_inputs}
            self._inputs = [inputs[name] for name in self._wanted_inputs]
        self._before = _core.random_state(), [state.copy() for state in self._states]
        try:
            outputs = recorded(self.feeder.executor.run, inputs)
        except BaseException:
            self.undo()
            raise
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
        if not self._heads:
            raise MXNetError("backward needs a forward pass with is_train=True before it")
        given = head_gradients(out_grads, len(self._heads))
        wanted = self._variables + [array._handle for array in self._inputs]
        if not wanted:
            raise InvalidValueError("nothing needs a gradient: no parameter is left to train")
        if self._gradients is not None:
            kept = self._gradients.keys() & self._added
            self._gradients = {place: self._gradients[place] for place in kept} or None
        try:
            found = _core.differentiate(self._heads, given, wanted, True)
            count = len(self._variables)
            gradients = {i: wrap(each) for i, each in enumerate(found[:count]) if each is not None}
            for place, earlier in (self._gradients or {}).items():
                gradients[place] = gradients[place] + earlier if place in gradients else earlier
        except BaseException:
            self.undo()
            raise
        self._gradients = gradients
        if self._inputs:
            self.input_gradients = [
                nd.zeros(array.shape, array.context, array.dtype) if each is None else wrap(each)
                for array, each in zip(self._inputs, found[count:], strict=True)
            ]

    def update(self, updater: Updater) -> None:
        gradients = self._gradients
        if gradients is None:
            raise MXNetError("update needs gradients; call forward_backward before each update")
        self.forget_record()
        indices, weights = self._indices, self._weights
        if len(gradients) < len(indices):
            indices, weights = [indices[i] for i in gradients], [weights[i] for i in gradients]
        optimizer, first = updater.optimizer, indices[0] if indices else -1
        count = optimizer._index_update_count.get(first)
        try:
            if self.input_gradients:
                self.input_gradients = list(map(settled, self.input_gradients))
            updater(indices, list(gradients.values()), weights)
            self._gradients = self._before = None
        except BaseException:
            # An interrupt that comes during the writes is raised after them, and the step stands.
            if optimizer._index_update_count.get(first) != count:
                self._gradients = self._before = None
            self.undo()
            raise


def _as_variable(array: NDArray) -> NDArray:
    """An alias marked for gradients, leaving the caller's unmarked. Integers are not marked."""
    if np.dtype(array.dtype).kind != "f":
        return array
    array = array.detach()
    _core.mark_variable(array._handle, None, False)
    return array
