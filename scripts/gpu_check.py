"""Tests and measures mxpool on a real GPU, and writes one report. See docs/gpu.md.

It needs only the standard library, since it runs before anything is installed or built.
"""

import argparse
import contextlib
import dataclasses
import datetime
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TextIO

ROOT = pathlib.Path(__file__).resolve().parent.parent
KIT, BUILD = ROOT / "gpu-kit", ROOT / "build/gpu"
# In order, each with its weight in sharing out the time that is left. The build may take all of it.
SHARES = {"cpp": 1.5, "build": 0, "demo": 2, "python": 5, "bench": 6, "sanitize": 2}
SECONDS_TO_STOP = 12
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
SANITIZED_SUITES = "copy,row_index,expression,scoring,kernels"
LEFT_OUT = "Left out: "

Command = Sequence[str | pathlib.Path]


@dataclasses.dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"


@dataclasses.dataclass(frozen=True)
class Run:
    status: int | None  # None if it was stopped
    lines: list[str]

    @property
    def outcome(self) -> Outcome:
        verdict = {0: "passed", None: "FAILED, out of time"}.get(self.status, "FAILED")
        return Outcome(verdict, next(filter(None, map(str.strip, reversed(self.lines))), "")[:200])


class Report:
    """Goes to the terminal and a file line by line, so a run that is killed keeps its evidence."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._lock = file, threading.Lock()
        self.omissions: list[str] = []

    def say(self, line: str) -> None:
        with self._lock:
            print(line, flush=True)
            print(line, file=self._file, flush=True)
            if line.startswith(LEFT_OUT):
                self.omissions.append(line)


def run_all(
    commands: Mapping[str, Command], environment: Mapping[str, str], seconds: float, report: Report
) -> dict[str, Run]:
    """Runs commands side by side. Each line of their output starts with the name, if it has one."""
    deadline = time.monotonic() + seconds
    lines: dict[str, list[str]] = {name: [] for name in commands}
    processes: dict[str, subprocess.Popen[str]] = {}

    def relay(name: str) -> None:
        pipe = processes[name].stdout
        assert pipe is not None
        with pipe:
            for line in map(str.rstrip, pipe):
                lines[name].append(line)
                report.say(f"{name}: {line}" if name else line)

    def wait_until(moment: float) -> None:
        for process in processes.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(moment - time.monotonic(), 0))

    readers = [threading.Thread(target=relay, args=[name], daemon=True) for name in commands]
    try:
        for (name, command), reader in zip(commands.items(), readers, strict=True):
            processes[name] = subprocess.Popen(
                command,
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            )
            reader.start()
        wait_until(deadline)
    finally:
        statuses = {name: process.poll() for name, process in processes.items()}
        # An interrupt lets pytest and the benchmarks say what they did not reach.
        for process in processes.values():
            process.send_signal(signal.SIGINT)
        wait_until(time.monotonic() + SECONDS_TO_STOP)
        for process, reader in zip(processes.values(), readers, strict=False):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            reader.join(1)
    return {name: Run(statuses[name], lines[name]) for name in commands}


def combined(outcomes: Mapping[str, Outcome]) -> Outcome:
    failed = {name: outcome for name, outcome in outcomes.items() if not outcome.passed}
    if not failed:
        return Outcome("passed", ", ".join(outcomes))
    first = next(iter(failed.values()))
    return Outcome(first.verdict, f"{', '.join(failed)}. The first said: {first.detail}")


def output_of(*command: str) -> str | None:
    """None if the program is missing or fails."""
    if not shutil.which(command[0]):
        return None
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return result.stdout.strip() if result.returncode == 0 else None


class Steps:
    def __init__(self, report: Report, out: pathlib.Path, suites: list[str]) -> None:
        self.report, self.out, self.suites = report, out, suites
        self.python = sys.executable if KIT.is_dir() else str(ROOT / ".venv/bin/python")
        self.environment = dict(os.environ, MXPOOL_TEST_CONTEXT="gpu", PYTHONUNBUFFERED="1")
        self.tests = BUILD / "tests/mxpool_tests"
        self.tests_are_carried = False
        self._prepend("PYTHONPATH", BUILD / "python", BUILD / "kit/python")
        if (KIT / "mxnet_outcomes.json").exists():
            self.environment["MXPOOL_MXNET_OUTCOMES"] = str(KIT / "mxnet_outcomes.json")
        if KIT.is_dir():
            self._take_the_kits_tests()

    def _prepend(self, variable: str, *folders: pathlib.Path) -> None:
        paths = [*map(str, folders), self.environment.get(variable)]
        self.environment[variable] = os.pathsep.join(filter(None, paths))

    def _take_the_kits_tests(self) -> None:
        folder = BUILD / "carried"
        folder.mkdir(parents=True, exist_ok=True)
        if output_of("sha256sum", "--check", str(KIT / "sources.sha256")) is None:
            why = "the C++ sources have changed since the kit was made"
        elif output_of("tar", "-C", str(folder), "-xzf", str(KIT / "tests.tar.gz")) is None:
            why = "its archive is damaged"
        elif output_of(str(folder / "mxpool_tests"), "--list_content") is None:
            why = "they do not start on this machine"
        else:
            self.tests, self.tests_are_carried = folder / "mxpool_tests", True
            return
        self.report.say(f"{LEFT_OUT}the kit's built tests ({why}, so they are built here)")

    def _run(self, seconds: float, *command: str | pathlib.Path, **variables: str) -> Outcome:
        return run_all({"": command}, self.environment | variables, seconds, self.report)[
            ""
        ].outcome

    def _test_command(self, suites: str) -> Command:
        return [self.tests, f"--run_test={suites}", "--color_output=no"]

    def cpp(self, seconds: float) -> Outcome:
        suites = (ROOT / "tests/device_suites.txt").read_text().split()
        commands = {suite: self._test_command(suite) for suite in suites}
        runs = run_all(commands, self.environment, seconds, self.report)
        return combined({suite: run.outcome for suite, run in runs.items()})

    def build(self, seconds: float) -> Outcome:
        targets = ["_core", "mxpool_benchmarks"]
        targets += [] if self.tests_are_carried else ["mxpool_tests"]
        return self._run(seconds, "bash", "scripts/gpu_build.sh", self.python, *targets)

    def demo(self, seconds: float) -> Outcome:
        return self._run(seconds, self.python, "examples/demo.py", "gpu")

    def python_tests(self, seconds: float) -> Outcome:
        command = [self.python, "-m", "pytest", "-q", "-rfE", "--tb=short", "--name-left-out"]
        if output_of(self.python, "-c", "import xdist") is not None:
            command += ["-p", "xdist", "-n", str(len(os.sched_getaffinity(0)) // 2 + 1)]
        if (ROOT / ".venv-mxnet/complete").exists():
            self.environment.setdefault("MXPOOL_MXNET_PYTHON", str(ROOT / ".venv-mxnet/bin/python"))
        # The machine's other plugins may warn, which these tests take for an error.
        return self._run(seconds, *command, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")

    def bench(self, seconds: float) -> Outcome:
        native, figures = BUILD / "benchmarks/mxpool_benchmarks", self.out / "gpu-benchmarks.json"
        figures.unlink(missing_ok=True)
        options: Command = ["--gpu", "--native", native, "--json", figures, *self.suites]
        return self._run(seconds, self.python, "benchmarks/run.py", *options)

    def sanitize(self, seconds: float) -> Outcome:
        path = os.environ.get("PATH", os.defpath) + ":/usr/local/cuda/bin"
        if not (sanitizer := shutil.which("compute-sanitizer", path=path)):
            return Outcome("FAILED", "compute-sanitizer is not installed")

        def under(tool: str, suites: str) -> Command:
            options = ["--tool", tool, "--error-exitcode", "1", "--print-limit", "3"]
            return [sanitizer, *options, *self._test_command(suites)]

        planted = "planted overrun"
        commands = {tool: under(tool, SANITIZED_SUITES) for tool in SANITIZERS}
        commands[planted] = under("memcheck", "planted_overrun")
        runs = run_all(commands, self.environment, seconds, self.report)
        outcomes = {name: run.outcome for name, run in runs.items()}
        if any("Invalid __global__ write" in line for line in runs[planted].lines):
            outcomes[planted] = Outcome("passed")
        elif outcomes[planted].passed:
            outcomes[planted] = Outcome("FAILED", "memcheck does not see the pool's blocks")
        return combined(outcomes)


def check(chosen: set[str], steps: Steps, seconds: int, report: Report) -> bool:
    methods: dict[str, Callable[[float], Outcome]] = {
        "cpp": steps.cpp,
        "build": steps.build,
        "demo": steps.demo,
        "python": steps.python_tests,
        "bench": steps.bench,
        "sanitize": steps.sanitize,
    }
    before_build = ["cpp"] if steps.tests_are_carried else []
    need_build = set(methods) - ({"cpp", "sanitize"} if steps.tests_are_carried else set())
    if chosen & need_build:
        chosen = chosen | {"build"}
    order = [name for name in dict.fromkeys([*before_build, "build", *methods]) if name in chosen]

    deadline = time.monotonic() + seconds
    outcomes = dict.fromkeys(order, Outcome("NOT RUN", "the check was stopped"))
    times = dict.fromkeys(order, 0.0)

    def summary(name: str) -> str:
        outcome = outcomes[name]
        return f"{name:9}{outcome.verdict}, in {times[name]:.0f} s: {outcome.detail}"

    with contextlib.suppress(KeyboardInterrupt):
        for place, name in enumerate(order):
            start = time.monotonic()
            if name != "build" and name in need_build and not outcomes["build"].passed:
                outcomes[name] = Outcome("NOT RUN", "it needs the build")
            elif start >= deadline:
                outcomes[name] = Outcome("NOT RUN", "no time was left")
            else:
                weights = [SHARES[each] for each in order[place:]]
                share = 1 if name == "build" else weights[0] / sum(weights)
                report.say(f"== {name}")
                outcomes[name] = methods[name](share * (deadline - start))
                times[name] = time.monotonic() - start
                report.say(f"== {summary(name)}")
    for line in ["== Summary", *report.omissions, *map(summary, order)]:
        report.say(line)
    return all(outcome.passed for outcome in outcomes.values())


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run gpu-check", description=__doc__.splitlines()[0])
    names = f"of {', '.join(SHARES)}; test is cpp and python (default: all)"
    parser.add_argument("steps", nargs="*", metavar="STEP", help=names)
    parser.add_argument("--out", type=pathlib.Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument("--suites", default="", metavar="A,B", help="only these benchmarks")
    parser.add_argument("--seconds", type=int, default=540, metavar="N", help="for all steps")
    arguments = parser.parse_intermixed_args()
    chosen = set(arguments.steps or SHARES)
    if "test" in chosen:
        chosen = chosen - {"test"} | {"cpp", "python"}
    if unknown := chosen - set(SHARES):
        parser.error(f"there is no step {min(unknown)}: choose {names}")
    if arguments.seconds < 1:
        parser.error("--seconds takes a positive number")

    # A shell starts a background job with SIGINT ignored, and the steps would inherit that.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    with open(out / "gpu-report.txt", "w", encoding="utf-8") as file:
        report = Report(file)
        commit = output_of("git", "describe", "--always", "--dirty") or "unknown"
        card = "--query-gpu=name,driver_version,memory.total"
        report.say(f"mxpool gpu-check, {datetime.date.today()}, commit {commit}, in {file.name}")
        report.say(output_of("nvidia-smi", card, "--format=csv,noheader") or "No GPU or no driver")
        if not KIT.is_dir() and output_of("bash", "scripts/gpu_build.sh", "--can-install") is None:
            report.say(
                "This machine has no network, and the checkout has no gpu-kit/, which git ignores. "
                "Run ./run gpu-kit where there is a network, and bring that folder along."
            )
            return 1
        steps = Steps(report, out, list(filter(None, arguments.suites.split(","))))
        return 0 if check(chosen, steps, arguments.seconds, report) else 1


if __name__ == "__main__":
    sys.exit(main())
