"""The file of an optimiser's states.

It is a .params file. Its first array, "mxpool.states", holds the bytes of a JSON object:

    format      1
    optimizer   the name of its class
    num_update  the count that a scheduler is given
    counts      [index, updates] for each weight
    random      [seed, calls]
    settings    the optimiser's numbers by name, if they were asked for
    states      [index, state] for each weight

A state is null, a number, text, {"array": name}, {"tuple": [states]}, {"list": [states]} or
{"dict": [[key, state]]}.
"""

import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core, nd
from .._errors import InvalidTypeError, InvalidValueError
from ..nd import NDArray, _files
from ..nd._files import Path
from ._base import Index

_FORMAT = 1
_DESCRIPTION = "mxpool.states"
_PICKLE_START = b"\x80"


@dataclass
class Saved:
    optimizer: str
    num_update: int
    counts: dict[Index, int]
    random: tuple[int, int]
    settings: dict[str, Any]
    states: dict[Index, Any]


def is_plain(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str | np.number | np.bool_)


def _describe(state: Any, arrays: dict[str, NDArray]) -> Any:
    """Describes a state in a form for JSON, and adds its arrays to `arrays`."""
    if isinstance(state, NDArray):
        name = str(len(arrays))
        arrays[name] = state
        return {"array": name}
    if isinstance(state, tuple | list):
        kind = "tuple" if isinstance(state, tuple) else "list"
        return {kind: [_describe(part, arrays) for part in state]}
    if isinstance(state, dict):
        return {"dict": [[_describe(part, arrays) for part in item] for item in state.items()]}
    if not is_plain(state):
        raise InvalidTypeError(
            f"a state that holds a {type(state).__name__} cannot be saved; use NDArrays, numbers, "
            "text, tuples, lists and dicts"
        )
    return state.item() if isinstance(state, np.generic) else state


def _rebuild(described: Any, arrays: dict[str, NDArray]) -> Any:
    if not isinstance(described, dict):
        return described
    ((kind, parts),) = described.items()
    if kind == "array":
        return arrays[parts]
    if kind == "dict":
        return _rebuild_pairs(parts, arrays)
    return {"tuple": tuple, "list": list}[kind](_rebuild(part, arrays) for part in parts)


def _rebuild_pairs(pairs: Any, arrays: dict[str, NDArray]) -> dict[Any, Any]:
    return {_rebuild(key, arrays): _rebuild(value, arrays) for key, value in pairs}


def write(fname: Path, saved: Saved) -> _core.AtomicFile:
    arrays: dict[str, NDArray] = {}
    description = {
        "format": _FORMAT,
        "optimizer": saved.optimizer,
        "num_update": int(saved.num_update),
        "counts": _describe(saved.counts, arrays)["dict"],
        "random": saved.random,
        "settings": {name: _describe(value, arrays) for name, value in saved.settings.items()},
        "states": _describe(saved.states, arrays)["dict"],
    }
    text = np.frombuffer(bytearray(json.dumps(description).encode()), np.uint8)
    return _files.write(fname, {_DESCRIPTION: NDArray(_core.borrow(text)), **arrays})


def read(fname: Path, what: str) -> Saved:
    """Reads saved states. Large arrays stay in the file. `what` names the file in errors."""
    if os.path.isfile(fname):
        with open(fname, "rb") as file:
            if file.read(1) == _PICKLE_START:
                raise InvalidValueError(
                    f"{what} is a pickle, as MXNet's optimiser states are, and mxpool does not "
                    "read those; load the weights alone and let the optimiser start afresh"
                )
    arrays = nd.load(fname)
    if not isinstance(arrays, dict) or _DESCRIPTION not in arrays:
        raise InvalidValueError(f"{what} holds arrays, but not an optimiser's states")
    try:
        told = json.loads(arrays[_DESCRIPTION].asnumpy().tobytes())
        if told["format"] == _FORMAT:
            seed, calls = (int(number) % 2**64 for number in told["random"])
            return Saved(
                str(told["optimizer"]),
                int(told["num_update"]),
                {index: int(count) for index, count in told["counts"]},
                (seed, calls),
                _rebuild_pairs(told["settings"].items(), arrays),
                _rebuild_pairs(told["states"], arrays),
            )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidValueError(f"the description in {what} is damaged: {error!r}") from None
    raise InvalidValueError(f"{what} has format {told['format']}, and needs a later mxpool")
