"""Graphs of operators."""

import collections
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .. import _core, _registry
from .._arithmetic import NUMBER, Arithmetic
from .._checks import STYPES, choice, integer, shape_tuple
from .._dtypes import dtype_code
from .._errors import InvalidIndexError, InvalidTypeError, InvalidValueError, UnsupportedError
from .._transaction import save_together
from ..attribute import AttrScope
from ..context import Context
from ..nd._array import NDArray
from . import _inference
from ._bound import Arrays, BoundSymbol, bind_zeros
from ._inference import Inferred
from ._runner import Runner

if TYPE_CHECKING:
    from ._stubs import Methods
else:
    Methods = Arithmetic  # the package adds the registry's operators on import

_numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


class Symbol(Methods):
    """Some outputs of a graph. It holds no values, and never changes."""

    __slots__ = ("_outputs",)
    __module__ = "mxpool.sym"
    __array_ufunc__ = None  # so that NumPy's scalars leave an operator to us

    def __init__(self, outputs: list[_core.Output]) -> None:
        self._outputs = outputs

    def _node(self) -> _core.Output | None:
        is_one = len({output.node_id for output in self._outputs}) == 1
        return self._outputs[0] if is_one else None

    @property
    def name(self) -> str | None:
        """The name of the node, or None for a group of several."""
        node = self._node()
        return node.node_name if node else None

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return [output.name for output in self._outputs]

    def list_arguments(self) -> list[str]:
        """The variables: data, labels and parameters."""
        return _core.list_variables(self._outputs, False)

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that gradients do not train, such as moving means."""
        return _core.list_variables(self._outputs, True)

    def list_inputs(self) -> list[str]:
        """The arguments and the auxiliary states."""
        return [output.name for output in _core.internals(self._outputs) if not output.operator]

    def get_internals(self) -> "Symbol":
        """A group of every output in the graph. Index it with "<name>_output" to cut at a node."""
        return Symbol(_core.internals(self._outputs))

    def get_children(self) -> "Symbol | None":
        """A group of the node's inputs, or None if it has none."""
        nodes = {output.node_id: output for output in self._outputs}
        inputs = [each for node in nodes.values() for each in node.inputs]
        return Symbol(inputs) if inputs else None

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """The attributes of the node. A group of several nodes has none."""
        if recursive:
            raise UnsupportedError("list_attr is never recursive; use attr_dict")
        node = self._node()
        return node.attributes if node else {}

    def attr(self, key: str) -> str | None:
        """One attribute of the node, or None if it has no such one."""
        attributes = self.list_attr()
        return attributes.get(key, attributes.get(f"__{key}__"))

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of each node that has any."""
        return {
            each.node_name: each.attributes
            for each in _core.internals(self._outputs)
            if each.attributes
        }

    def __len__(self) -> int:
        return len(self._outputs)

    def __iter__(self) -> Iterator["Symbol"]:
        return (Symbol([output]) for output in self._outputs)

    def __getitem__(self, key: int | str | slice) -> "Symbol":
        if isinstance(key, slice):
            return Group(list(self)[key])
        if isinstance(key, str):
            return Symbol([self._outputs[self._find(key)]])
        if not -len(self) <= integer("a symbol's index", key) < len(self):
            raise InvalidIndexError(f"there is no output {key} among {len(self)}")
        return Symbol([self._outputs[key]])

    def _find(self, name: str) -> int:
        import difflib

        names = self.list_outputs()
        if names.count(name) == 1:
            return names.index(name)
        if name in names:
            raise InvalidValueError(
                f"{names.count(name)} outputs are named '{name}'; index by number"
            )
        close = difflib.get_close_matches(f"{name}_output", names) or names[-3:]
        raise InvalidValueError(f"no output is named '{name}'; there are {', '.join(close)}")

    def __bool__(self) -> NoReturn:
        raise UnsupportedError("a symbol has no truth value")

    def __repr__(self) -> str:
        names = ", ".join(output.node_name for output in self._outputs)
        return f"<Symbol {self.name}>" if self.name is not None else f"<Symbol group [{names}]>"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(),)

    def tojson(self, remove_amp_cast: bool = False) -> str:
        """The graph as MXNet's JSON."""
        return _core.symbol_to_json(_without_amp_cast(self) if remove_amp_cast else self._outputs)

    def save(self, fname: str | os.PathLike[str], remove_amp_cast: bool = False) -> None:
        """Writes the graph as JSON. An existing file is replaced only by a complete one."""
        save_together(lambda: self._write(fname, remove_amp_cast))

    def _write(self, fname: str | os.PathLike[str], remove_amp_cast: bool) -> _core.AtomicFile:
        text = self.tojson(remove_amp_cast).encode()
        file = _core.AtomicFile(os.fspath(fname))
        file.write(text)
        return file

    def eval(self, ctx: Context | None = None, **arrays: NDArray) -> list[NDArray]:
        """The outputs for these values of the variables. They run where the values are."""
        return Runner(self._outputs).run(arrays)

    def infer_shape(self, *args: Any, **kwargs: Any) -> Inferred:
        """The shapes of the arguments, outputs and auxiliary states, from those of some arguments.

        If any is left open, it warns and gives (None, None, None).
        """
        return _inference.infer_shape(self, args, kwargs, partial=False)

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """As infer_shape, with () for a shape and 0 for a dimension that is left open."""
        return _inference.infer_shape(self, args, kwargs, partial=True)

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        """As infer_shape, for dtypes."""
        return _inference.infer_type(self, args, kwargs, partial=False)

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """As infer_type, with None for a dtype that is left open."""
        return _inference.infer_type(self, args, kwargs, partial=True)

    def bind(
        self,
        ctx: Context,
        args: Arrays,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Arrays | None = None,
        group2ctx: Any = None,
        shared_exec: BoundSymbol | None = None,
        *,
        clip_ids: bool = False,
    ) -> BoundSymbol:
        """An executor over these arrays, which stay where they are. Only training needs labels.

        With `clip_ids`, Embedding takes the nearest row for an id outside its table.
        """
        return BoundSymbol(self, ctx, args, aux_states, grad_req, args_grad, clip_ids=clip_ids)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Any = None,
        shared_arg_names: Iterable[str] | None = None,
        shared_exec: BoundSymbol | None = None,
        shared_buffer: Any = None,
        *,
        clip_ids: bool = False,
        **kwargs: Any,
    ) -> BoundSymbol:
        """An executor over new arrays of zeros, whose shapes follow from the keywords."""
        shared = {}
        if shared_exec is not None:
            names = set(shared_arg_names or ())
            shared = {name: array for name, array in shared_exec.arg_dict.items() if name in names}
            shared |= shared_exec.aux_dict
        return bind_zeros(
            self, ctx, kwargs, type_dict or {}, stype_dict or {}, shared, grad_req, clip_ids
        )

    def __call__(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise UnsupportedError("a symbol cannot be called; pass its inputs to the operators")

    def astype(self, dtype: Any, name: str | None = None) -> "Symbol":
        """The values in another dtype."""
        return compose("Cast", [self], _registry.settings_as_text({"dtype": dtype}), None, name)

    def _combine(self, name: str, other: Any, reflected: bool) -> Any:
        _, elementwise, scalar, scalar_first = _core.arithmetic[name]
        if isinstance(other, Symbol):
            return compose(
                elementwise, [other, self] if reflected else [self, other], {}, None, None
            )
        if not isinstance(other, NUMBER):
            return NotImplemented
        text = _registry.as_text(int(other) if isinstance(other, bool | np.bool_) else other)
        return compose(scalar_first if reflected else scalar, [self], {"scalar": text}, None, None)

    def __neg__(self) -> "Symbol":
        return compose("negative", [self], {}, None, None)

    def __abs__(self) -> "Symbol":
        return compose("abs", [self], {}, None, None)


def _without_amp_cast(symbol: Symbol) -> list[_core.Output]:
    """The graph without its amp_cast nodes. A cast that is an output stays, as in MXNet."""
    graph = json.loads(symbol.tojson())
    nodes = graph["nodes"]
    # Inputs come before their readers, so by now a cast's own input already bypasses other casts.
    for entries in (node["inputs"] for node in nodes):
        for place, (source, *_) in enumerate(entries):
            if nodes[source]["op"] == "amp_cast":
                entries[place] = nodes[source]["inputs"][0]
    return _core.parse_symbol(json.dumps(graph))


def _one_output(operator: str, symbol: Any) -> _core.Output | None:
    if symbol is None:
        return None
    if not isinstance(symbol, Symbol):
        raise InvalidTypeError(
            f"{operator} takes symbols, not {type(symbol).__name__}; use mx.sym.var"
        )
    if len(symbol) != 1:
        raise InvalidValueError(f"{operator}: an input has {len(symbol)} outputs; index it for one")
    return symbol._outputs[0]


def next_name(operator: str) -> str:
    hint = operator.removeprefix("_contrib_").lower()
    return f"{hint}{next(_numbers[hint])}"


def compose(
    operator: str, inputs: list[Any], settings: dict[str, str], out: Any, name: str | None
) -> Symbol:
    if out is not None:
        raise InvalidTypeError(f"{operator} on symbols takes no out")
    if name is None:
        name = next_name(operator)
    if operator == "slice_axis":
        settings.setdefault("end", "None")  # MXNet has no default, and would not load the graph
    outputs = [_one_output(operator, symbol) for symbol in inputs]
    settings = AttrScope._get(settings)
    return Symbol(_core.compose(_registry.operator(operator).name, str(name), settings, outputs))


def compose_reshaping(
    operator: str, inputs: list[Any], settings: dict[str, str], out: Any, name: str | None
) -> Symbol:
    """For the methods that take `inplace`, which means nothing to a symbol."""
    _registry.take_inplace(settings)
    return compose(operator, inputs, settings, out, name)


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **annotations: Any,
) -> Symbol:
    """A variable: data, a label or a parameter. `init` is an initialiser or its text."""
    if not isinstance(name, str):
        raise InvalidTypeError(f"a variable's name must be text, not {name!r}")
    if init is not None and not isinstance(init, str) and not hasattr(init, "dumps"):
        raise InvalidTypeError(f"init must be an Initializer or its name, not {init!r:.80}")
    if strangers := [key for key in annotations if key[:2] != "__" or key[-2:] != "__"]:
        raise InvalidTypeError(f"var has no argument {strangers[0]!r}; put attributes in attr")
    trained = {
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__init__": init.dumps() if hasattr(init, "dumps") else init,
    }
    annotations |= {key: str(value) for key, value in trained.items() if value is not None}
    given = {
        "__shape__": None if shape is None else shape_tuple(shape),
        "__dtype__": None if dtype is None else dtype_code(dtype),
        "__storage_type__": None if stype is None else choice("stype", stype, STYPES),
    }
    own = _registry.settings_as_text({**(attr or {}), **annotations}) | _registry.settings_as_text(
        given
    )
    return Symbol(_core.variable(name, AttrScope._get(own)))


def Group(symbols: Iterable[Symbol], create_fn: type[Symbol] = Symbol) -> Symbol:
    """One symbol with the outputs of all."""
    members = list(symbols)
    if not members or not all(isinstance(symbol, Symbol) for symbol in members):
        raise InvalidTypeError("Group takes a list of symbols, with at least one")
    return create_fn([output for symbol in members for output in symbol._outputs])


def load(fname: str | os.PathLike[str]) -> Symbol:
    """Reads a graph's JSON, as any version of MXNet wrote it."""
    return Symbol(_core.load_symbol(os.fspath(fname)))


def load_json(json_str: str) -> Symbol:
    """A graph from the text that `tojson` gives."""
    if not isinstance(json_str, str):
        raise InvalidTypeError(f"load_json takes text, not {type(json_str).__name__}")
    return Symbol(_core.parse_symbol(json_str))


load_json.__module__ = "mxpool.sym"  # pickles name it
