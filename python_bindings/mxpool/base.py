"""Where MXNet's scripts look for its error type."""

from ._errors import MXNetError

__all__ = ["MXNetError"]
