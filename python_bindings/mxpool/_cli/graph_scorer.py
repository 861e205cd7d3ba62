"""Scores rows with a checkpoint's graph."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import nd
from .._errors import InvalidIndexError, InvalidValueError
from ..context import Context, cpu
from ..mod import _pairs
from ..mod._executor import Executor
from ..nd import NDArray
from ..sym import _runner
from .batches import Batch, Inputs
from .checkpoint import Checkpoint, Source
from .scoring import Request, Scorer, Scores, Side


@dataclasses.dataclass(frozen=True)
class Graph:
    source: Source
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # as --shape gives them
    clips_ids: bool
    over: str | None  # the input that takes every id of its table

    def paths(self) -> list[str]:
        return [path for path in (self.source.symbol_path, self.source.params_path) if path]

    def load(self, device: Context) -> Scorer:
        return _GraphScorer(self, device)


@contextlib.contextmanager
def _naming(batch: Batch) -> Iterator[None]:
    try:
        yield
    except InvalidIndexError as error:
        raise InvalidIndexError(
            f"in the batch from row {batch.first_row}: {error}. "
            "--clip-ids takes the nearest row of the table, as MXNet does"
        ) from None


class _GraphScorer(Scorer):
    def __init__(self, graph: Graph, device: Context) -> None:
        super().__init__(device)
        self._over = graph.over
        self.model = model = Checkpoint(graph.source)
        # A variable that a layer made for itself is no input of the user's.
        if missing := [name for name in model.inputs if model.usages[name].is_parameter]:
            raise InvalidValueError(f"the checkpoint lacks the parameters {', '.join(missing)}")
        if len(names := model.symbol.list_outputs()) != 1:
            raise InvalidValueError(
                f"the graph has the outputs {', '.join(names)}; choose one with --node"
            )
        shapes = model.row_shapes(list(graph.shapes))
        if graph.over is not None:
            if graph.over not in shapes:
                raise InvalidValueError(
                    f"--all names '{graph.over}', but the inputs are {', '.join(shapes)}"
                )
            self._item_shape = shapes.pop(graph.over) or ()
            if not model.usages[graph.over].id_limit or math.prod(self._item_shape) != 1:
                raise InvalidValueError(
                    f"--all needs one id into an Embedding, and '{graph.over}' is not that"
                )
        if not shapes:
            other = "" if graph.over is None else " other"
            raise InvalidValueError(
                f"the output depends on no{other} input, so there is nothing to score"
            )
        limits = {name: None if graph.clips_ids else model.id_limit(name) for name in shapes}
        self.inputs = Inputs(shapes, limits)
        mode: _runner.Ids = "clip" if graph.clips_ids else "raise"
        self._executor = Executor(model.symbol, model.params, model.inputs, device, ids=mode)
        self._executor.load()

    def _array(self, name: str, given: Any) -> NDArray:
        array: NDArray
        if isinstance(given, tuple):
            shape = len(given[2]) - 1, given[3]
            array = nd.sparse.csr_matrix(given[:3], shape, cpu(), np.float32)
        else:
            keeps = self.model.usages[name].feeds_ids and given.dtype in (np.int64, np.float64)
            array = nd.array(given, cpu(), given.dtype if keeps else np.float32)
        return self._executor.converted(name, array, np.float32)

    def _arrays(self, batch: Batch, batch_size: int) -> dict[str, NDArray]:
        return {name: self._array(name, given) for name, given in batch.padded(batch_size).items()}

    def _run(self, batch: Batch, batch_size: int, side: Side | None = None) -> NDArray:
        inputs = self._arrays(batch, batch_size)
        with _naming(batch):
            if self._over is not None:
                bound, parts = (batch_size, *self._item_shape), side.content if side else None
                return _pairs.all_pairs(
                    self.model.symbol, self._executor, inputs, self._over, None, bound, parts
                )
            (output,) = self._executor.run(inputs)
        return output

    def _check_row_axis(self, batch: Batch, batch_size: int, may_be_fixed: bool) -> None:
        """An output's first axis, such as time, may be as long as the batch by chance. One more
        row shows whether it follows the batch."""
        shape = self._run(batch, batch_size).shape
        try:
            longer = self._run(batch, batch_size + 1).shape
        except (InvalidValueError, InvalidIndexError):
            return  # the graph takes no other batch size
        rows_lie_elsewhere = (batch_size, batch_size + 1) in zip(shape, longer, strict=False)
        if longer[:1] != (batch_size + 1,) and (rows_lie_elsewhere or not may_be_fixed):
            raise InvalidValueError(
                f"the output has shape {shape} for {batch_size} rows of input and {longer} for "
                f"{batch_size + 1}, so its first axis is not the rows; choose another with --node"
                + ("" if rows_lie_elsewhere else ", or give the graph's fixed --batch-size")
            )

    def _output(self, batch: Batch, batch_size: int, side: Side | None = None) -> NDArray:
        """Lazy, with one row for each of the batch's."""
        output = self._run(batch, batch_size, side)
        if output.shape[:1] != (batch_size,):
            raise InvalidValueError(
                f"the output has shape {output.shape} for {batch_size} rows of input; "
                "choose one with a row for each with --node"
            )
        dense = output if output.stype == "default" else output.tostype("default")
        return dense.reshape(0, -1)[: batch.rows]

    def form(self, first: Batch, batch_size: int, may_be_fixed: bool) -> tuple[int, type]:
        sample = self._output(first, batch_size)
        self._check_row_axis(first, batch_size, may_be_fixed)
        return sample.shape[1], sample.dtype

    def _best(
        self, batch: Batch, request: Request, exclude: NDArray | None, side: Side | None
    ) -> Scores:
        scores, include = self._output(batch, request.batch_size, side), None
        if side is None:
            scores, include = (
                scores[:, request.columns.start : request.columns.stop],
                request.allowed,
            )
        if request.k == 0:
            return Scores(None, scores.asnumpy())
        values, found = nd.topk(
            scores, k=request.k, ret_typ="both", dtype="int64", exclude=exclude, include=include
        )
        return Scores(found.asnumpy(), values.asnumpy())

    def _prepare(self, batch: Batch, request: Request, room: int) -> Side | None:
        if self._over is None:
            return None
        inputs, bound = (
            self._arrays(batch, request.batch_size),
            (request.batch_size, *self._item_shape),
        )
        with _naming(batch):
            whole = _pairs.item_parts(self.model.symbol, self._executor, inputs, self._over, bound)
        parts = [each[request.items()] for each in whole]
        size = sum(each.nbytes for each in parts if each.is_lazy)
        if not 0 < size <= room:
            return None
        return Side(size, [each.materialize() if each.is_lazy else each for each in parts])
