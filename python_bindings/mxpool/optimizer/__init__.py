"""Optimisers, which change weights in place."""

from . import contrib
from ._base import Optimizer, create, register
from ._methods import NAG, SGD, AdaDelta, AdaGrad, Adam, Ftrl, RMSProp
from ._updater import Updater, get_updater

__all__ = [
    "NAG",
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Ftrl",
    "Optimizer",
    "RMSProp",
    "Updater",
    "contrib",
    "create",
    "get_updater",
    "register",
]

for _class in (NAG, SGD, AdaDelta, AdaGrad, Adam, Ftrl, Optimizer, RMSProp, Updater):
    _class.__module__ = __name__  # pickles name it
