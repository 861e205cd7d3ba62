"""The model that a command line names."""

import argparse
import dataclasses
import glob
import os

from .. import _archives, _core, model, sym
from .._errors import FileError, InvalidValueError
from ..nd import NDArray

Shapes = dict[str, tuple[int, ...] | None]


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**62:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, dims = text.rpartition("=")
    return name, tuple(positive(dim.strip()) for dim in dims.split(",") if dim.strip())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    group.add_argument(
        "prefix",
        nargs="?",
        metavar="PREFIX",
        help="of PREFIX-symbol.json and PREFIX-0000.params, or SageMaker's model.tar.gz",
    )
    group.add_argument(
        "--epoch", type=int, metavar="N", help="which parameters (default: the only ones)"
    )
    group.add_argument("--symbol", metavar="FILE", help="the graph, if it has another name")
    group.add_argument("--params", metavar="FILE", help="the parameters, if they have another name")
    group.add_argument("--node", metavar="NAME", help="take this node as the output")
    group.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="INPUT=DIMS",
        help="the shape of one row of an input, such as history=20, where the graph does not say",
    )


def _only_params(prefix: str) -> str:
    found = sorted(glob.glob(f"{glob.escape(prefix)}-[0-9][0-9][0-9][0-9].params"))
    if len(found) > 1:
        raise InvalidValueError(
            f"there are {len(found)} epochs, up to '{found[-1]}'; choose with --epoch"
        )
    return found[0] if found else model._params_path(prefix, 0)


@dataclasses.dataclass(frozen=True)
class Source:
    """Enough for another process to load the same model."""

    symbol_path: str
    params_path: str | None
    node: str | None
    epoch: int | None = None  # in an archive, which may be either path or both

    @staticmethod
    def named_by(arguments: argparse.Namespace, needs_params: bool = True) -> "Source":
        prefix, symbol, params = arguments.prefix, arguments.symbol, arguments.params
        if prefix is None:
            if symbol is None or (params is None and needs_params):
                raise InvalidValueError("name the model by its PREFIX, or by --symbol and --params")
        elif _archives.is_archive(prefix):
            symbol, params = symbol or prefix, params or prefix
        elif prefix.endswith(".tar.gz") and not glob.glob(f"{glob.escape(prefix)}-*"):
            raise FileError(f"there is no archive '{prefix}'")
        else:
            prefix = prefix.removesuffix("-symbol.json")
            symbol = symbol or model._symbol_path(prefix)
            if params is None and arguments.epoch is not None:
                params = model._params_path(prefix, arguments.epoch)
            elif params is None and (needs_params or os.path.exists(_only_params(prefix))):
                params = _only_params(prefix)
        if not os.path.exists(symbol):
            raise FileError(f"there is no graph '{symbol}'")
        params = params and os.path.abspath(params)
        return Source(os.path.abspath(symbol), params, arguments.node, arguments.epoch)


def _output_of(symbol: sym.Symbol, node: str) -> sym.Symbol:
    internals = symbol.get_internals()
    return internals[f"{node}_output" if f"{node}_output" in internals.list_outputs() else node]


class Checkpoint:
    def __init__(self, source: Source, with_unused: bool = False) -> None:
        self.params: dict[str, NDArray] = {}
        with _archives.Opener() as files:
            whole = sym.load(files.graph(source.symbol_path))
            self.symbol = whole if source.node is None else _output_of(whole, source.node)
            if source.params_path is not None:
                used = set(self.symbol.list_inputs())
                arg_params, aux_params = model._read_params(
                    files.params(source.params_path, source.epoch),
                    wants=lambda key: with_unused or key.split(":", 1)[-1] in used,
                    graph=whole,
                )
                self.params = arg_params | aux_params
        outputs = self.symbol._outputs
        self.usages = _core.usages(outputs, {name: x.shape for name, x in self.params.items()})
        self.inputs = [name for name in _core.variables_read(outputs) if name not in self.params]

    def id_limit(self, name: str) -> int | None:
        """What an input's values must be below, if it holds nothing but ids."""
        usage = self.usages[name]
        if not usage.holds_ids or usage.holds_numbers:
            return None
        return usage.id_limit or 2**63 - 1

    def row_shapes(self, given: list[tuple[str, tuple[int, ...]]]) -> Shapes:
        """The shape of one row of each input, as far as --shape or the graph tells it."""
        shapes: Shapes = dict.fromkeys(self.inputs)
        for name in self.inputs:
            usage = self.usages[name]
            if usage.shape and all(dim > 0 for dim in usage.shape[1:]):
                shapes[name] = tuple(usage.shape[1:])
            elif usage.width:
                shapes[name] = (usage.width,)
        for name, shape in given:
            if name not in shapes and (name or len(shapes) != 1):
                raise InvalidValueError(
                    f"--shape names '{name}', but the inputs are {', '.join(shapes)}"
                )
            shapes[name or self.inputs[0]] = shape
        return shapes
