"""Tests and measures mxpool on a real GPU, and writes one report. See docs/internals/testing.md.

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
SHARES = {"cpp": 1.5, "build": 0, "demo": 2, "python": 5, "wide": 2, "bench": 6, "sanitize": 2}
SECONDS_TO_STOP = 12
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
SANITIZED_SUITES = "copy,row_index,expression,scoring,kernels"
LEFT_OUT = "Left out: "
NOT_RUN = "  Not run: "  # these lines can be thousands, so only the file has them

Command = Sequence[str | pathlib.Path]
stopping = threading.Event()  # set by a signal


@dataclasses.dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"


@dataclasses.dataclass(frozen=True)
class Run:
    verdict: str
    lines: list[str]

    @property
    def outcome(self) -> Outcome:
        last = next(filter(None, map(str.strip, reversed(self.lines))), "")
        return Outcome(self.verdict, last[:200])


class Report:
    """Goes to the terminal and a file line by line, so a run that is killed keeps its evidence."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._lock = file, threading.Lock()
        self.omissions: list[str] = []

    def say(self, line: str) -> None:
        with self._lock:
            print(line, file=self._file, flush=True)
            if not line.startswith(NOT_RUN):
                with contextlib.suppress(OSError):  # the terminal may be gone
                    os.write(sys.stdout.fileno(), f"{line}\n".encode())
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

    def wait_while(is_patient: Callable[[], bool]) -> None:
        while is_patient() and any(each.poll() is None for each in processes.values()):
            time.sleep(0.05)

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
        wait_while(lambda: time.monotonic() < deadline and not stopping.is_set())
    finally:
        words = {0: "passed", None: "STOPPED" if stopping.is_set() else "OUT OF TIME"}
        verdicts = {name: words.get(each.poll(), "FAILED") for name, each in processes.items()}
        # An interrupt lets pytest and the benchmarks say what they did not reach.
        for process in processes.values():
            process.send_signal(signal.SIGINT)
        last_moment = time.monotonic() + SECONDS_TO_STOP
        wait_while(lambda: time.monotonic() < last_moment)
        for process, reader in zip(processes.values(), readers, strict=False):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            reader.join(1)
    return {name: Run(verdicts[name], lines[name]) for name in commands}


def combined(outcomes: Mapping[str, Outcome]) -> Outcome:
    """The worst verdict, and which parts had each."""
    groups = {
        verdict: names
        for verdict in ("FAILED", "OUT OF TIME", "STOPPED", "passed")
        if (names := [name for name, each in outcomes.items() if each.verdict == verdict])
    }
    parts = [f"{', '.join(names)} {verdict.lower()}" for verdict, names in groups.items()]
    if failed := groups.get("FAILED"):
        parts[0] += f" ({failed[0]}: {outcomes[failed[0]].detail})"
    return Outcome(next(iter(groups)), "; ".join(parts))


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
        paths = [str(BUILD / "python"), str(BUILD / "kit/python"), os.environ.get("PYTHONPATH")]
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if (KIT / "mxnet_outcomes.json").exists():
            self.environment["MXPOOL_MXNET_OUTCOMES"] = str(KIT / "mxnet_outcomes.json")
        if KIT.is_dir():
            self._take_the_kits_tests()

    def _take_the_kits_tests(self) -> None:
        folder = BUILD / "carried"
        folder.mkdir(parents=True, exist_ok=True)
        if output_of("sha256sum", "--check", str(KIT / "sources.sha256")) is None:
            why = "the C++ sources have changed since the kit was made"
        elif output_of("tar", "-C", str(folder), "-xzf", str(KIT / "tests.tar.gz")) is None:
            why = "they could not be unpacked"
        elif output_of(str(folder / "mxpool_tests"), "--list_content") is None:
            why = "they do not start on this machine"
        else:
            self.tests, self.tests_are_carried = folder / "mxpool_tests", True
            return
        self.report.say(f"{LEFT_OUT}the kit's built tests ({why}, so they are built here)")

    def _run(self, seconds: float, *command: str | pathlib.Path, **variables: str) -> Run:
        return run_all({"": command}, self.environment | variables, seconds, self.report)[""]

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
        run = self._run(seconds, "bash", "scripts/gpu_build.sh", self.python, *targets)
        errors = [line for line in run.lines if "error" in line.lower().replace("werror", "")]
        if run.verdict == "FAILED" and errors:
            return Outcome("FAILED", errors[0][:200])
        return run.outcome

    def demo(self, seconds: float) -> Outcome:
        return self._run(seconds, self.python, "examples/demo.py", "gpu", TQDM_DISABLE="1").outcome

    def python_tests(self, seconds: float) -> Outcome:
        command = [self.python, "-m", "pytest", "-q", "-rfE", "--tb=short", "--name-left-out"]
        if output_of(self.python, "-c", "import xdist") is not None:
            command += ["-p", "xdist", "-n", str(len(os.sched_getaffinity(0)) // 2 + 1)]
        if (ROOT / ".venv-mxnet/complete").exists():
            self.environment.setdefault("MXPOOL_MXNET_PYTHON", str(ROOT / ".venv-mxnet/bin/python"))
        # The machine's other plugins may warn, which these tests take for an error.
        return self._run(seconds, *command, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1").outcome

    def wide(self, seconds: float) -> Outcome:
        return self._run(seconds, self.python, "tests/frameworks/wide_samples.py", "cuda").outcome

    def bench(self, seconds: float) -> Outcome:
        native, figures = BUILD / "benchmarks/mxpool_benchmarks", self.out / "gpu-benchmarks.json"
        figures.unlink(missing_ok=True)
        options: Command = ["--gpu", "--native", native, "--json", figures, *self.suites]
        return self._run(seconds, self.python, "benchmarks/run.py", *options).outcome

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


def check(chosen: set[str], steps: Steps, seconds: int, report: Report, title: str) -> bool:
    methods: dict[str, Callable[[float], Outcome]] = {
        "cpp": steps.cpp,
        "build": steps.build,
        "demo": steps.demo,
        "python": steps.python_tests,
        "wide": steps.wide,
        "bench": steps.bench,
        "sanitize": steps.sanitize,
    }
    before_build = ["cpp"] if steps.tests_are_carried else []
    need_build = set(methods) - ({"cpp", "sanitize"} if steps.tests_are_carried else set())
    if chosen & need_build:
        chosen = chosen | {"build"}
    order = [name for name in dict.fromkeys([*before_build, "build", *methods]) if name in chosen]

    deadline = time.monotonic() + seconds
    outcomes: dict[str, Outcome] = {}
    summary = []
    for place, name in enumerate(order):
        start = time.monotonic()
        if stopping.is_set():
            outcome = Outcome("NOT RUN", "the check was stopped")
        elif start >= deadline:
            outcome = Outcome("NOT RUN", "no time was left")
        elif name != "build" and name in need_build and not outcomes["build"].passed:
            outcome = Outcome("NOT RUN", "it needs the build")
        else:
            weights = [SHARES[each] for each in order[place:]]
            share = 1 if name == "build" else weights[0] / sum(weights)
            report.say(f"== {name}")
            outcome = methods[name](share * (deadline - start))
        outcomes[name] = outcome
        taken = time.monotonic() - start
        summary.append(f"{name:9}{outcome.verdict}, in {taken:.0f} s: {outcome.detail}")
        report.say(f"== {summary[-1]}")
    for line in [f"== Summary of {title}", *report.omissions, *summary]:
        report.say(line)
    return all(outcome.passed for outcome in outcomes.values())


def obstacle() -> str | None:
    """Why nothing could be built."""
    if KIT.is_dir():
        if output_of("sha256sum", "--check", str(KIT / "kit.sha256")) is None:
            return "A file of gpu-kit/ is missing or damaged. Copy that folder again."
    elif output_of("bash", "scripts/gpu_build.sh", "--can-install") is None:
        return (
            "This machine has no network, and the checkout has no gpu-kit/, which git ignores. "
            "Run ./run gpu-kit where there is a network, and bring that folder along."
        )
    return None


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run gpu-check", description=__doc__.splitlines()[0])
    names = f"of {', '.join(SHARES)}; test is cpp and python. Without any, all are run"
    parser.add_argument("steps", nargs="*", metavar="STEP", help=names)
    parser.add_argument("--out", type=pathlib.Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument(
        "--suites", default="", metavar="A,B", help="of those in docs/internals/testing.md"
    )
    parser.add_argument("--seconds", type=int, default=540, metavar="N", help="for all steps")
    arguments = parser.parse_intermixed_args()
    chosen = set(arguments.steps or SHARES)
    if "test" in chosen:
        chosen = chosen - {"test"} | {"cpp", "python"}
    if unknown := chosen - set(SHARES):
        parser.error(f"there is no step {min(unknown)}: choose {names}")
    if arguments.suites and "bench" not in chosen:
        parser.error("--suites is for the step bench")
    if arguments.seconds < 1:
        parser.error("--seconds takes a positive number")

    out = arguments.out.resolve()
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "gpu-report.txt").touch()
    except OSError as error:
        parser.error(f"cannot write the report: {error}")

    # This also keeps the steps from inheriting an ignored SIGINT, as a background job would.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    with open(out / "gpu-report.txt", "w", encoding="utf-8") as file:
        report = Report(file)
        commit = output_of("git", "describe", "--always", "--dirty") or "unknown"
        query = "--query-gpu=name,driver_version,memory.total"
        cards = output_of("nvidia-smi", query, "--format=csv,noheader") or "no GPU or no driver"
        title = f"gpu-check, {datetime.date.today()}, commit {commit}, {cards.splitlines()[0]}"
        report.say(f"mxpool {title}. The report is {file.name}")
        if why := obstacle():
            report.say(why)
            return 1
        steps = Steps(report, out, list(filter(None, arguments.suites.split(","))))
        return 0 if check(chosen, steps, arguments.seconds, report, title) else 1


if __name__ == "__main__":
    sys.exit(main())
