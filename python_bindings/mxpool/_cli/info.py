"""Show the devices, their budgets, and how mxpool was built."""

import argparse

from .. import _core, storage
from ..context import cpu, gpu, num_gpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    print(f"mxpool {_core.version}")
    for ctx in [cpu(), *map(gpu, range(num_gpus()))]:
        free, total = map(_core.format_size, _core.memory_info(ctx._key))
        budget = _core.format_size(storage.stats(ctx).budget)
        print(f"\n{ctx}: {_core.device_name(ctx._key)}")
        print(f"  memory      {free} free of {total}")
        print(f"  budget      {budget}, {_core.budget_origin(ctx._key)}")
        if ctx == cpu():
            print(f"  threads     {storage.num_threads()}")
            print(f"  vectors     {_core.vector_targets()[0].replace('AVX3', 'AVX-512')}")
    if num_gpus() == 0:
        print("\nNo GPU was found.")
    print("\nBuilt with")
    for name, value in _core.build_info().items():
        print(f"  {name:11} {value}")
