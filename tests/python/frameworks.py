"""Running programs with the real NumPy, PyTorch and TensorFlow, in processes of their own."""

import concurrent.futures
import contextlib
import functools
import importlib.util
import itertools
import json
import os
import pathlib
import re
import subprocess
import sys
import textwrap
import time

import pytest

WORKLOADS = pathlib.Path(__file__).parents[1] / "frameworks" / "workloads.py"
RUN = ("-m", "mxpool", "run")
PRELUDE = """
import gc, os, sys, time, numpy as np, mxpool as mx
from mxpool import plugins
MiB = 1 << 20
def error_of(call):
    try:
        call()
    except Exception as error:
        return error
def status(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) << 10
"""


def needs(package):
    """CI installs them, so there a missing one fails."""
    # find_spec raises if a dotted name's parent is missing.
    names = dict.fromkeys([package.partition(".")[0], package])
    missing = not os.environ.get("CI") and not all(map(importlib.util.find_spec, names))
    return pytest.mark.skipif(missing, reason=f"{package} is not installed")


def python(*arguments, check=True, cwd=None, timeout=600, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "2"} | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def check(code, **environment):
    """Runs code whose assertions are the test's."""
    return python("-c", PRELUDE + textwrap.dedent(code), **environment)


def job(folder, code, *options, check=True, **environment):
    """Runs code under the command. It starts with a line break, and so at the script's line 2."""
    (folder / "prelude.py").write_text(PRELUDE)
    (folder / "job.py").write_text("from prelude import *" + textwrap.dedent(code))
    return python(*RUN, *options, "job.py", cwd=folder, check=check, timeout=120, **environment)


@functools.cache
def _outcomes(framework, names, *launcher):
    return json.loads(python(*launcher, WORKLOADS, framework, *names).stdout)


def assert_same_as_stock(framework, names, name, *options):
    """One process runs all of `names`, since importing takes longer than they do."""
    stock, _ = _outcomes(framework, names)[name]
    pooled, served = _outcomes(framework, names, *RUN, *options)[name]
    assert pooled == stock
    assert served > 0


def _descendants(process):
    children = []
    for path in pathlib.Path(f"/proc/{process}/task").glob("*/children"):
        children += path.read_text().split()
    return [each for child in children for each in (child, *_descendants(child))]


def _anonymous_and_shared(process):
    text = pathlib.Path(f"/proc/{process}/smaps_rollup").read_text()
    return sum(int(kib) << 10 for kib in re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text))


def measure(*arguments, cwd, **environment):
    """Runs Python. The result's `peak` is the most that its descendants held, as /proc has it."""
    with (
        concurrent.futures.ThreadPoolExecutor(1) as thread,
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "2"} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=cwd,
        ) as process,
    ):
        output, totals = thread.submit(process.communicate), [0, 0]
        deadline = time.monotonic() + 600
        while not concurrent.futures.wait([output], 0.02).done:
            with contextlib.suppress(OSError):  # one has ended
                totals.append(sum(map(_anonymous_and_shared, _descendants(process.pid))))
            if time.monotonic() > deadline:
                process.kill()
    result = subprocess.CompletedProcess(arguments, process.returncode, *output.result())
    # The processes are read one after another, so a single sample may count moving memory twice.
    result.peak = max(map(min, itertools.pairwise(totals)))
    return result
