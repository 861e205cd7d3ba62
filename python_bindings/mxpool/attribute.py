"""Attributes for all the symbols that a block of code makes."""

import contextvars
from collections.abc import Mapping

from ._errors import InvalidValueError

__all__ = ["AttrScope"]


class AttrScope:
    """Inside `with AttrScope(lr_mult="0"):`, new symbols have these attributes by default."""

    def __init__(self, **kwargs: str) -> None:
        for key, value in kwargs.items():
            if not isinstance(value, str):
                raise InvalidValueError(f"the attribute {key} must be text, not {value!r:.80}")
        self._attributes = kwargs

    def __enter__(self) -> "AttrScope":
        _entered.set((*_entered.get(), self._get(self._attributes)))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def _get(own: Mapping[str, str]) -> dict[str, str]:
        """`own`, and those attributes of the enclosing scopes that it has in no spelling."""
        said = {key.strip("_") for key in own}
        outer = _entered.get()[-1]
        return {key: outer[key] for key in outer if key.strip("_") not in said} | dict(own)


_entered = contextvars.ContextVar[tuple[dict[str, str], ...]]("attributes", default=({},))
