"""What a wide loss has found out about its rows, which saves a metric a pass over the classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..nd import NDArray


class RowFacts(NamedTuple):
    """What the loss of a wide softmax found for each row, given a batch with these labels."""

    log_probabilities: NDArray
    ranks: NDArray
    best_classes: NDArray
    labels: Sequence[NDArray]


class WideOutput(NDArray):
    """An output as passed to metrics. Its `facts` save them another pass over the classes."""

    __slots__ = ("facts",)
    facts: RowFacts | None


def facts_of(array: Any) -> RowFacts | None:
    return getattr(array, "facts", None) if isinstance(array, WideOutput) else None
