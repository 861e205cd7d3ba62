import json
import os
import pathlib
import subprocess

import pytest

import mxnet_cases
import mxpool as mx


@pytest.fixture(scope="module")
def mxnet_says(tmp_path_factory):
    if recorded := os.environ.get("MXPOOL_MXNET_OUTCOMES"):  # on a machine that cannot install it
        return json.loads(pathlib.Path(recorded).read_text())
    python = os.environ.get("MXPOOL_MXNET_PYTHON")
    if not python:
        pytest.skip("MXPOOL_MXNET_PYTHON does not name a Python that has MXNet 1.9.1")
    path = tmp_path_factory.mktemp("mxnet") / "outcomes.json"
    subprocess.run([python, mxnet_cases.__file__, path], check=True, timeout=300)
    return json.loads(path.read_text())


@pytest.mark.parametrize("case", mxnet_cases.CASES)
def test_same_as_mxnet(mxnet_says, case):
    assert mxnet_cases.outcome(mx, case) == mxnet_says[case]
