"""Real libraries under `mxpool run`, with their memory judged from /proc."""

import shutil
import subprocess
import sys

import pytest

from frameworks import RUN, WORKLOADS, measure, needs, python
from support import MiB, host_only

pytestmark = host_only

JOBS = WORKLOADS.with_name("jobs.py")
CASES = [
    pytest.param(name, budget, marks=needs(package))
    for name, budget, package in [
        ("freeze", 160, "tensorflow"),
        ("tflite", 160, "tensorflow"),
        ("jax", 96, "jax"),
        ("pandas", 96, "pandas"),
        ("data_loader", 128, "torch"),
        ("joblib", 128, "joblib"),
        ("torchrun", 160, "torch"),
        ("protobuf_in_a_bare_child", 96, "google.protobuf"),
    ]
]


@pytest.mark.parametrize(("name", "mebibytes"), CASES)
def test_a_job_is_refused_or_spills_and_stays_in_its_budget(tmp_path, name, mebibytes):
    if subprocess.check_output(["stat", "-fc%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("the temporary folder is memory")
    stock_words = words = [JOBS, name]
    if name == "torchrun":
        stock_words = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", *words]
        words = ["--exec", sys.executable, *stock_words]
    stock = python(*stock_words, cwd=tmp_path)
    for spills in (False, True):
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        options = ["--budget", f"{mebibytes}MiB", *["--spill-dir", "."] * spills]
        result = measure(*RUN, *options, *words, cwd=tmp_path)
        idle = [int(path.read_text()) << 10 for path in tmp_path.glob("idle-*")]
        # Processes that report no idle size: torchrun's agent, trackers, and a loader's two forks.
        others = {"torchrun": max(idle), "joblib": 24 * MiB, "data_loader": 32 * MiB}
        unseen = others.get(name, 8 * MiB)
        assert result.peak - sum(idle) - unseen <= 1.1 * mebibytes * MiB, result.stderr
        if spills:
            assert (result.returncode, result.stdout) == (0, stock.stdout), result.stderr
            assert {path.name.partition("-")[0] for path in tmp_path.iterdir()} == {"idle"}
        else:
            assert result.returncode != 0
            assert "It does not fit in the budget" in result.stderr, result.stderr


@needs("torch")
def test_products_of_many_shapes_leave_the_budget_free(tmp_path):
    (tmp_path / "products.py").write_text("""
import torch
for rows in (32, 64, 128, 200, 256):
    hidden, weight = (torch.ones(n, 256, requires_grad=True) for n in (rows, 20_000))
    (hidden @ weight.T).square_().sum().backward()
del hidden, weight
print(int(torch.ones(112 << 20, dtype=torch.bool).all()))
""")
    result = python(*RUN, "--budget", "128MiB", "--eager", "products.py", cwd=tmp_path)
    assert result.stdout == "1\n", result.stderr
