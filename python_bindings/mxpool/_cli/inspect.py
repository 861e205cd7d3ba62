"""Show a checkpoint's inputs, outputs and parameters, and what a batch would take."""

import argparse

from .. import _core
from .._checks import STYPES
from .._dtypes import DTYPES, FLOAT32, ROWS, dtype_code
from .._errors import InvalidValueError
from ..context import cpu
from ..mod._executor import Executor, stored_bytes
from ..nd import NDArray, sparse
from . import checkpoint
from .checkpoint import Checkpoint, Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    checkpoint.add_arguments(parser)
    parser.add_argument(
        "--batch-size",
        type=checkpoint.positive,
        default=1000,
        metavar="ROWS",
        help="(default: 1000)",
    )


def _print_table(title: str, rows: list[list[str]]) -> None:
    print(title)
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows or [["none"]]:
        print(("  " + "  ".join(map(str.ljust, row, widths or [0]))).rstrip())
    print()


def _describe(name: str, array: NDArray) -> list[str]:
    stype, size = array.stype.replace("default", "dense"), _core.format_size(stored_bytes(array))
    return [name, str(array.shape), ROWS[dtype_code(array.dtype)].name, stype, size]


def _zeros(usage: _core.Usage, shape: tuple[int, ...]) -> NDArray:
    dtype = FLOAT32 if usage.dtype is None else usage.dtype
    if usage.stype == STYPES.index("csr") and len(shape) == 2:
        return sparse.zeros("csr", shape, cpu(), DTYPES[dtype])
    return NDArray(_core.full(shape, 0, dtype, cpu()._key))


def _print_outputs(model: Checkpoint, shapes: dict[str, tuple[int, ...] | None], rows: int) -> None:
    names = model.symbol.list_outputs()
    try:
        # Inference knows no storage types, so the graph runs, lazily, on zeros.
        batch = {
            name: _zeros(model.usages[name], (rows, *(shape or ())))
            for name, shape in shapes.items()
        }
        outputs = Executor(model.symbol, model.params, model.inputs, cpu()).run(batch)
    except InvalidValueError as error:
        _print_table("Outputs", [[name] for name in names])
        print(f"Their sizes are not known; --shape may help. {error}\n")
        return
    _print_table(f"Outputs, for a batch of {rows}", list(map(_describe, names, outputs)))
    total = _core.format_size(sum(map(stored_bytes, outputs)))
    print(f"Materialised, a batch would take {total}. mxpool computes only what is read.\n")


def run(arguments: argparse.Namespace) -> None:
    source = Source.named_by(arguments, needs_params=False)
    model = Checkpoint(source, with_unused=True)
    shapes = model.row_shapes(arguments.shape)
    inputs = []
    for name, shape in shapes.items():
        usage = model.usages[name]
        is_csr = usage.stype == STYPES.index("csr")
        kind = "ids" if usage.holds_ids else "csr" if is_csr else "numbers"
        limit = f" below {usage.id_limit}" if usage.id_limit else ""
        inputs.append([name, kind + limit, f"rows of shape {shape}" if shape else ""])
    _print_table(
        "Inputs" if source.params_path else "Variables (there is no file of parameters)", inputs
    )

    blocking = _core.problems(model.symbol._outputs, True)
    if blocking or not source.params_path:
        _print_table("Outputs", [[name] for name in model.symbol.list_outputs()])
    else:
        _print_outputs(model, shapes, arguments.batch_size)
    total = _core.format_size(sum(map(stored_bytes, model.params.values())))
    _print_table(f"Parameters, {total} in all", [_describe(*item) for item in model.params.items()])
    problems = _core.problems(model.symbol._outputs, False)
    _print_table(
        "Unsupported operators",
        [
            [each, "needed; cut before it with --node" if each in blocking else "not needed"]
            for each in problems
        ],
    )
