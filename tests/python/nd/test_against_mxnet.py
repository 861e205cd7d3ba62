import json
import os
import pathlib
import subprocess

import numpy as np
import pytest

import mxnet_cases
import mxpool as mx
from support import mxnet_python


@pytest.fixture(scope="module")
def mxnet_says(tmp_path_factory):
    if recorded := os.environ.get("MXPOOL_MXNET_OUTCOMES"):  # on a machine that cannot install it
        return json.loads(pathlib.Path(recorded).read_text())
    path = tmp_path_factory.mktemp("mxnet") / "outcomes.json"
    subprocess.run([mxnet_python(), mxnet_cases.__file__, path], check=True, timeout=300)
    return json.loads(path.read_text())


def assert_same_outcome(ours, theirs):
    if isinstance(ours, list) and isinstance(theirs, list) and isinstance(ours[0], list):
        assert ours[:-1] == theirs[:-1]
        np.testing.assert_allclose(ours[-1], theirs[-1], rtol=1e-5, atol=1e-5)
    else:
        assert ours == theirs


@pytest.mark.parametrize("case", mxnet_cases.CASES)
def test_same_as_mxnet(mxnet_says, case):
    assert case not in mxnet_cases.GRAPHS or mxnet_says[case] != "raises"
    assert_same_outcome(mxnet_cases.outcome(mx, case), mxnet_says[case])


@pytest.mark.parametrize("case", mxnet_cases.CHANGED)
def test_a_changed_meaning_has_the_values_of_its_counterpart(mxnet_says, case):
    theirs = mxnet_says[mxnet_cases.CHANGED[case]]
    assert theirs != "raises"
    assert_same_outcome(mxnet_cases.outcome(mx, case), theirs)


@pytest.mark.parametrize("case", [call.format("") for call, _ in mxnet_cases.CLIPPED])
def test_ids_that_mxnet_clips_raise(case):
    with pytest.raises(IndexError, match="out of bounds"):
        eval(case, mxnet_cases.namespace(mx))
