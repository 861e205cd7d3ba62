"""Symbols that take no inputs."""

from typing import Any

from .._checks import ShapeLike, shape_tuple
from .._registry import settings_as_text
from ._symbol import Symbol, compose


def _made(operator: str, name: str | None, kwargs: dict[str, Any], **settings: Any) -> Symbol:
    given = settings | (kwargs.pop("attr", None) or {}) | kwargs
    return compose(operator, [], settings_as_text(given), None, name)


def zeros(shape: ShapeLike, dtype: Any = None, *, name: str | None = None, **kwargs: Any) -> Symbol:
    """An array of zeros."""
    return _made("_zeros", name, kwargs, shape=shape_tuple(shape), dtype=dtype)


def ones(shape: ShapeLike, dtype: Any = None, *, name: str | None = None, **kwargs: Any) -> Symbol:
    """An array of ones."""
    return _made("_ones", name, kwargs, shape=shape_tuple(shape), dtype=dtype)


def full(
    shape: ShapeLike, val: float, dtype: Any = None, *, name: str | None = None, **kwargs: Any
) -> Symbol:
    """An array with `val` in every element."""
    return _made("_full", name, kwargs, shape=shape_tuple(shape), value=val, dtype=dtype)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
) -> Symbol:
    """Evenly spaced values from `start` up to `stop`, each `repeat` times."""
    settings = {"start": start, "stop": stop, "step": step, "repeat": repeat}
    return _made("_arange", name, settings, infer_range=infer_range, dtype=dtype)
