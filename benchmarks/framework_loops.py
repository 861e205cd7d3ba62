"""Prints the seconds and peak bytes of one loop of plain NumPy, PyTorch or TensorFlow.

Usage: framework_loops.py FRAMEWORK LOOP DEVICE, where DEVICE is cpu or, for PyTorch, cuda
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Step = Callable[[], object]
Maker = Callable[..., Any]  # a random tensor of that shape
CONVERTERS = {"numpy": "array", "torch": "tensor", "tensorflow": "constant"}


def small(library: Any, tensor: Maker) -> Step:
    x = tensor(8, 8)

    def step() -> None:
        for _ in range(1000 if library.__name__ == "tensorflow" else 20_000):
            library.abs(x * x - x)

    return step


def large(library: Any, tensor: Maker) -> Step:
    """Temporaries of 50 to 75 MiB."""
    inputs = [tensor(rows, 1024) for rows in (12_800, 16_000, 19_200)]
    return lambda: [library.abs(x * 2 - x * x).shape for x in inputs]


def training(library: Any, tensor: Maker) -> Step:
    data, weights = tensor(512, 256), [tensor(256, 256) / 16 for _ in range(4)]

    def loss(layers: list[Any]) -> Any:
        x = data
        for weight in layers:
            x = library.tanh(x @ weight)
        return x * x

    def by_hand() -> None:
        inputs = [data]
        for weight in weights:
            inputs.append(np.tanh(inputs[-1] @ weight))
        gradient = 2 * inputs[-1] / data.size
        for weight in reversed(weights):
            gradient = gradient * (1 - inputs.pop() ** 2)
            change, gradient = inputs[-1].T @ gradient, gradient @ weight.T
            weight -= 0.01 * change

    update: Step = by_hand
    if library.__name__ == "torch":
        optimizer = library.optim.Adam([each.requires_grad_() for each in weights])

        def with_autograd() -> None:
            optimizer.zero_grad()
            loss(weights).mean().backward()
            optimizer.step()

        update = with_autograd
    elif library.__name__ == "tensorflow":
        variables = [library.Variable(each) for each in weights]

        def with_tape() -> None:
            with library.GradientTape() as tape:
                mean = library.reduce_mean(loss(variables))
            for variable, change in zip(variables, tape.gradient(mean, variables), strict=True):
                variable.assign_sub(0.01 * change)

        update = library.function(with_tape)
    return lambda: [update() for _ in range(15)]


def main(framework: str, name: str, device: str) -> None:
    library, on_gpu = importlib.import_module(framework), device == "cuda"
    if on_gpu:
        free = library.cuda.mem_get_info()[0]
    convert = getattr(library, CONVERTERS[framework])

    def tensor(*shape: int) -> Any:
        values = convert(np.random.default_rng(0).standard_normal(shape, np.float32))
        return values.cuda() if on_gpu else values

    step = {"small": small, "large": large, "training": training}[name](library, tensor)
    times = []
    for _ in range(10):
        start = time.perf_counter()
        step()
        if on_gpu:
            library.cuda.synchronize()
        times.append(time.perf_counter() - start)
    if on_gpu:  # neither allocator has given any back
        peak = free - library.cuda.mem_get_info()[0]
    else:  # not getrusage, whose peak carries over from the parent
        with open("/proc/self/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    print(json.dumps([statistics.median(times[1:]), peak]))


if __name__ == "__main__":
    main(*sys.argv[1:])
