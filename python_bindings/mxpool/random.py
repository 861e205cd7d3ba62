"""The seed, and nd.random's functions."""

from . import _core
from ._checks import Integer, integer
from .context import Context, _key_of
from .nd.random import normal, randint, randn, shuffle, uniform

__all__ = ["normal", "randint", "randn", "seed", "shuffle", "uniform"]


def seed(seed_state: Integer, ctx: Context | str = "all") -> None:
    """Restarts the random numbers. All devices share one sequence, whatever `ctx` is."""
    if ctx != "all":
        _key_of(ctx)  # type: ignore[arg-type]
    _core.set_random_state(integer("the seed", seed_state) % 2**64, 0)
