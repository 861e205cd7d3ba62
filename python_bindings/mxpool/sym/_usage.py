"""What a graph's own structure says about its variables."""

import ast
import collections
import dataclasses
from collections.abc import Mapping

import numpy as np

from .. import _core
from .._checks import DTYPES
from ._symbol import Symbol

# Ids that go into these come out as the same ids.
_REARRANGING = {
    *("BlockGrad", "Cast", "Concat", "Flatten", "Reshape", "SliceChannel", "SwapAxis", "_copy"),
    *("expand_dims", "slice", "slice_axis", "squeeze", "stack", "transpose"),
}


@dataclasses.dataclass
class Usage:
    shape: tuple[int, ...] | None = None  # as annotated, with 0 or -1 where unknown
    dtype: type[np.generic] | None = None
    is_csr: bool = False
    holds_ids: bool = False
    holds_numbers: bool = False
    feeds_ids: bool = False  # perhaps after arithmetic
    id_limit: int = 0  # the rows of the largest table that it indexes; 0 if it is not known
    width: int | None = None  # from a weight that it is multiplied by


def _annotations(attributes: Mapping[str, str]) -> Usage:
    usage = Usage(is_csr=attributes.get("__storage_type__") == "2")
    if (code := attributes.get("__dtype__", "")) in map(str, range(len(DTYPES))):
        usage.dtype = DTYPES[int(code)]
    try:
        dims = ast.literal_eval(attributes.get("__shape__", "")[:400].replace("L", ""))
        usage.shape = tuple(map(int, dims)) or None
    except (SyntaxError, TypeError, ValueError, OverflowError, MemoryError):
        pass  # it is only a hint
    return usage


def usages(symbol: Symbol, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Usage]:
    """For each variable. `shapes` are the parameters'."""
    nodes = {output.node_id: output for output in _core.internals(symbol._outputs)}
    readers: dict[int, Usage] = collections.defaultdict(Usage)
    for output in symbol._outputs:
        readers[output.node_id].holds_numbers = True
    found = {}
    for node in reversed(nodes.values()):
        own, operator, inputs = readers[node.node_id], node.operator, node.inputs
        if not operator:
            given = _annotations(node.attributes)
            found[node.name] = dataclasses.replace(
                own, shape=given.shape, dtype=given.dtype, is_csr=given.is_csr
            )
        for place, source in enumerate(inputs):
            use = readers[source.node_id]
            is_ids = (operator, place) in (("Embedding", 0), ("take", 1))
            use.feeds_ids |= is_ids or own.feeds_ids
            if operator in _REARRANGING:
                use.holds_ids |= own.holds_ids
                use.holds_numbers |= own.holds_numbers
                use.id_limit = max(use.id_limit, own.id_limit)
            elif (operator, place) == ("Embedding", 0) and len(inputs) == 2:
                use.holds_ids = True
                use.id_limit = max(use.id_limit, *shapes.get(inputs[1].name, ())[:1], 0)
            elif (operator, place) == ("take", 1):
                use.holds_ids = True
            else:
                use.holds_numbers = True
            if operator in ("dot", "FullyConnected") and place == 0 and len(inputs) > 1:
                flipped = node.attributes.get("transpose_b", "").lower() in ("true", "1")
                if weight := shapes.get(inputs[1].name):
                    use.width = weight[0 if operator == "dot" and not flipped else -1]
    return found


def names_other_floats(symbol: Symbol) -> bool:
    """Whether anything in the graph asks for float16 or float64."""
    return any(
        each.attributes.get("dtype") in ("float16", "float64")
        or each.attributes.get("__dtype__") in ("1", "2")
        for each in _core.internals(symbol._outputs)
    )
