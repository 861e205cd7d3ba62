"""Plain programs finish under `mxpool run`, whose summary lists their wide tensors."""

import json
import re

import pytest
import torch
from torch.testing import assert_close

from frameworks import job
from lazy_support import eagerly

pytestmark = pytest.mark.usefixtures("just_wide")


# Each has an intermediate of 125 MiB.
SAMPLES = """
import json, torch, torch.nn.functional as F
torch.manual_seed(0)
q, items = torch.randn(1024, 8), torch.randn(32000, 8)
embedding, ids = torch.nn.Embedding(4, 32000), torch.randint(4, (1024,))
head, y = torch.nn.Linear(8, 32000), torch.randint(32000, (1024,))
def lookup():
    return [embedding(ids)[1][:10].cpu()]
def search():
    return (q @ items.T / 0.1).topk(10)
def nearest():
    return [torch.cdist(q, items).argmin(1)]
def train():
    (loss := F.cross_entropy(head(q), y)).backward()
    return loss, head.bias.grad, head.weight.grad[:100]
def outcome(program):
    try:
        return [each.tolist() for each in program()]
    except RuntimeError as refusal:
        return str(refusal)
outcomes = {each.__name__: outcome(each) for each in (lookup, search, nearest, train)}
"""
PRINT = "print(json.dumps(outcomes))"


def line_of(words, code):
    return code[: code.index(words)].count("\n") + 1


def test_the_sample_programs_finish_and_the_summary_lists_their_wide_tensors(tmp_path):
    result = job(tmp_path, SAMPLES + PRINT, "--budget", "24MiB", "--summary")
    stock = {}
    with eagerly():
        exec(SAMPLES, stock)
    for name, found in json.loads(result.stdout).items():
        assert not isinstance(found, str), found
        for ours, expected in zip(found, stock["outcomes"][name], strict=True):
            assert_close(torch.tensor(ours), torch.tensor(expected))
    listed = result.stderr.split("PyTorch's wide tensors:")[1]
    for words in ("embedding(ids)", "q @ items.T", "cdist(q", "head(q)"):
        at = f"job.py:{line_of(words, SAMPLES)}"
        assert re.search(rf"lazy from aten\.\w+: float32 \(1024, 32000\), 125 MiB.*{at}\n", listed)
    assert "stored" not in listed


def test_eager_refuses_the_sample_programs(tmp_path):
    outcomes = json.loads(job(tmp_path, SAMPLES + PRINT, "--budget", "24MiB", "--eager").stdout)
    assert ["cannot allocate 125 MiB" in each for each in outcomes.values()] == [True] * 4


def test_an_unknown_operator_stores_its_operand_in_a_spill_file(tmp_path):
    code = """
        import torch
        column = torch.arange(4096.0)[:, None]
        sums = column + column.T
        assert plugins.torch.is_lazy(sums)
        counts = torch.histc(sums, 8191, -0.5, 8190.5)
        assert counts.tolist() == [4096 - abs(total - 4095) for total in range(8191)]
        assert plugins.torch.stats().spilled == 64 * MiB
    """
    result = job(tmp_path, code, "--budget", "24MiB", "--spill-dir", tmp_path, "--summary")
    described = r"float32 \(4096, 4096\), 64 MiB, at \S*job.py"
    assert re.search(rf"lazy from aten.add: {described}:4\n", result.stderr)
    assert re.search(rf"stored for aten.histc: {described}:6\n", result.stderr)
