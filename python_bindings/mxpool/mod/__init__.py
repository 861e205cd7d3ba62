"""MXNet's Module."""

from ._module import Module

__all__ = ["Module"]
