"""Prints the seconds of one job for jobs.py, and the peak of its anonymous and shared memory.

Usage: job_loops.py NAME FOLDER
"""

import json
import os
import pathlib
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable

import numpy as np

SPILLED_BYTES = 2 << 30


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def freeze(_: str) -> float:
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def work() -> None:
        model = tf.function(keras.applications.VGG16(weights=None))
        convert_variables_to_constants_v2(
            model.get_concrete_function(tf.TensorSpec((1, 224, 224, 3)))
        )

    return seconds_of(work)


def array(_: str) -> float:
    return seconds_of(lambda: np.full(SPILLED_BYTES, 1, np.uint8).max())


def file(folder: str) -> float:
    def work() -> None:
        part = np.empty(16 << 20, np.uint8)
        with tempfile.TemporaryFile(buffering=0, dir=folder) as plain:
            for _ in range(SPILLED_BYTES // part.size):
                part.fill(1)
                plain.write(part.data)
            plain.seek(0)
            while plain.readinto(part.data):
                part.max()

    return seconds_of(work)


def _start(*command: str) -> float:
    return statistics.median(seconds_of(lambda: subprocess.run(command)) for _ in range(50))


def start_python(_: str) -> float:
    return _start(sys.executable, "-c", "")


def start_program(_: str) -> float:
    return _start("true")


def main(name: str, folder: str) -> None:
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            status = pathlib.Path("/proc/self/status").read_text()
            held = sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))
            peak = max(peak, held << 10)
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    print(json.dumps([globals()[name](folder), peak]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
