"""mxpool inside other libraries. Importing this imports none of them."""

from . import mxnet

__all__ = ["mxnet"]
