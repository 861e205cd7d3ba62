"""Serving whichever frameworks a program imports, also in the workers that it spawns."""

import dataclasses
import multiprocessing.spawn
import sys
from typing import Any

from .. import _core
from . import cupy, mxnet, numpy, tensorflow, torch
from ._imports import before_import
from ._serving import configure

PLUGINS = {
    "numpy": numpy,
    "torch": torch,
    "tensorflow": tensorflow,
    "cupy": cupy,
    "mxnet": mxnet,
}


@dataclasses.dataclass(frozen=True)
class Service:
    budget: str | None
    spill_dir: str | None
    frameworks: tuple[str, ...] | None  # None for whichever are imported
    uses_mxnet: bool = False  # whether the program is known to import MXNet later

    def start(self) -> None:
        configure(self.budget, self.spill_dir)
        for name in self.frameworks or ():
            PLUGINS[name].install()
        if self.frameworks is None:
            if not self.uses_mxnet:
                numpy.install()
            for name in ("torch", "tensorflow", "cupy"):
                before_import(name, PLUGINS[name].install)
            before_import("mxnet", _serve_mxnet_without_numpy)
        self._reach_spawned_workers()

    def _reach_spawned_workers(self) -> None:
        """Adds this service to the data that a worker unpickles before it imports the program."""
        prepare = multiprocessing.spawn.get_preparation_data

        def prepare_with_service(name: str) -> dict[str, Any]:
            # Scripts for MXNet were written for workers that have no budget.
            is_served = self.frameworks is not None or "mxnet" not in sys.modules
            return prepare(name) | ({"mxpool": _StartOnArrival(self)} if is_served else {})

        multiprocessing.spawn.get_preparation_data = prepare_with_service


@dataclasses.dataclass(frozen=True)
class _StartOnArrival:
    service: Service

    def __reduce__(self) -> tuple[Any, ...]:
        return Service.start, (self.service,)


def _serve_mxnet_without_numpy() -> None:
    """Stops serving NumPy, since budgets for MXNet's scripts do not allow for NumPy's arrays."""
    _core.stop_serving_numpy()
    mxnet.install()
