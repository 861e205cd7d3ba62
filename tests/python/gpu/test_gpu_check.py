"""What of gpu-check a machine without a GPU does not reach. tests/gpu_kit has the rest."""

import contextlib
import io
import pathlib
import runpy
import sys
import types

import pytest

from frameworks import check, needs, python
from support import ROOT, TESTS, host_only

pytestmark = host_only
SAMPLES = TESTS.parent / "frameworks/wide_samples.py"


@pytest.fixture
def script(tmp_path):
    names = runpy.run_path(str(ROOT / "scripts/gpu_check.py"))["main"].__globals__
    names.update(KIT=tmp_path / "no kit", BUILD=tmp_path / "build")
    return types.SimpleNamespace(**names)


@pytest.fixture
def report(script):
    return script.Report(io.StringIO())


def test_a_step_that_is_out_of_time_is_asked_what_it_left_out(script, report):
    slow = "trap 'echo \"Left out: the rest\"; exit' INT; sleep 100 & wait"
    commands = {"": ["bash", "-c", slow], "quick": ["echo", "done"], "bad": ["false"]}
    runs = script.run_all(commands, {"PATH": "/usr/bin:/bin"}, 3, report)
    assert [run.outcome.verdict for run in runs.values()] == [
        "OUT OF TIME",
        "passed",
        "FAILED",
    ]
    assert report.omissions == ["Left out: the rest"]
    whole = script.combined({name: run.outcome for name, run in runs.items() if name != "bad"})
    assert whole.verdict == "OUT OF TIME"
    whole = script.combined({name or "slow": run.outcome for name, run in runs.items()})
    assert whole == script.Outcome("FAILED", "bad failed (bad: ); slow out of time; quick passed")


def test_a_signal_stops_a_step_with_all_that_it_started(script, report, monkeypatch):
    monkeypatch.setitem(script.run_all.__globals__, "SECONDS_TO_STOP", 0.2)
    monkeypatch.setattr(report, "say", lambda line: script.stopping.set())
    deaf = ["bash", "-c", "trap '' INT; sleep 100 & echo $!; wait"]
    outcome = script.run_all({"": deaf}, {"PATH": "/usr/bin:/bin"}, 100, report)[""].outcome
    assert outcome.verdict == "STOPPED"
    with contextlib.suppress(OSError):  # it is gone, or waits to be reaped
        assert pathlib.Path(f"/proc/{outcome.detail}/cmdline").read_text() == ""


def test_a_failed_step_stops_no_other_and_the_first_takes_under_a_minute(script, report, capfd):
    allowed = {}

    def step(name):
        def run(seconds):
            allowed[name] = seconds
            return script.Outcome("FAILED" if name == "demo" else "passed", "its last words")

        return run

    methods = ["cpp", "build", "demo", "python_tests", "wide", "bench", "sanitize"]
    steps = types.SimpleNamespace(tests_are_carried=True, **{name: step(name) for name in methods})
    assert not script.check(set(script.SHARES), steps, 540, report, "a test")
    assert list(allowed) == methods
    assert allowed["cpp"] < 55
    lines = capfd.readouterr().out.splitlines()[-len(methods) :]
    assert [line.split()[0] for line in lines] == list(script.SHARES)
    assert ["FAILED" in line for line in lines] == [name == "demo" for name in methods]


@pytest.mark.parametrize(
    ("on_the_overrun", "passes"),
    [
        ("echo Invalid __global__ write of size 8 bytes; exit 1", True),
        ("exit", False),
        ("exit 1", False),
    ],
)
def test_the_sanitizers_pass_only_if_they_report_the_planted_overrun(
    script, report, tmp_path, monkeypatch, on_the_overrun, passes
):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(f'#!/bin/sh\ncase "$*" in *planted_overrun*) {on_the_overrun};; esac\n')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert script.Steps(report, tmp_path, []).sanitize(60).passed == passes


@needs("torch")
def test_the_wide_samples_stay_lazy_and_agree_with_stock_pytorch():
    result = python(SAMPLES, "cpu", check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(" passed: ") >= 11


@needs("torch")
def test_a_wide_sample_fails_if_it_differs_or_is_not_lazy():
    check(f"""
        plugins.torch.install(lazy=False)
        import runpy, types
        samples = types.SimpleNamespace(**runpy.run_path({str(SAMPLES)!r}))
        [right] = samples.results_of(samples.lookup, samples.Sample("cpu"))
        for wanted, complaint in (right * 1.001, "is off by"), (right, "are lazy: [False]"):
            said = str(error_of(lambda: samples.check(samples.lookup, "cpu", [wanted])))
            assert complaint in said, said
    """)


@pytest.mark.parametrize(
    ("stand_in", "why"),
    [
        ("raise ImportError", "PyTorch is not installed"),
        ("class cuda: is_available = bool", "PyTorch finds no GPU"),
    ],
)
def test_without_pytorch_on_cuda_the_wide_step_is_left_out(script, report, tmp_path, stand_in, why):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(stand_in)
    (tmp_path / "torch/nn.py").write_text("functional = None")
    steps = script.Steps(report, tmp_path, [])
    steps.python, steps.environment["PYTHONPATH"] = sys.executable, str(tmp_path)
    assert steps.wide(60).passed
    assert report.omissions == [f"Left out: wide tensors on cuda ({why})"]


def test_tests_that_are_skipped_or_never_reached_are_named(tmp_path):
    (tmp_path / "test_a.py").write_text("import pytest; pytest.importorskip('no_such_package')")
    (tmp_path / "test_b.py").write_text(
        "import pytest\n"
        "def test_passes(): pass\n"
        "def test_skips(): pytest.skip('needs two GPUs')\n"
        "def test_is_cut_off(): raise KeyboardInterrupt\n"
        "def test_is_never_reached(): pass\n"
    )
    code = "import pytest, left_out; pytest.main(['-q'], plugins=[left_out.LeftOut()])"
    printed = python("-c", code, cwd=tmp_path, PYTHONPATH=str(TESTS)).stdout
    assert "Left out: 1 of test_a (could not import 'no_such_package'" in printed
    assert "Left out: 1 of test_b (needs two GPUs)\n  Not run: test_b.py::test_skips\n" in printed
    assert (
        "Left out: 2 of test_b (the run was stopped first)\n"
        "  Not run: test_b.py::test_is_cut_off\n  Not run: test_b.py::test_is_never_reached\n"
    ) in printed
