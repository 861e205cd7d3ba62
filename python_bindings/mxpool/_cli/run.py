"""Run an unchanged script or program, and all of its processes, under one budget.

Large allocations of every library come from the pools. NumPy, PyTorch, TensorFlow, CuPy and MXNet
raise their own errors when a request is refused.
"""

import argparse
import contextlib
import os
import pathlib
import signal
import sys
from typing import NoReturn

from .. import _core
from .._adapters import FRAMEWORKS, PACKAGE_FOLDER
from .._adapters.framework import folder_of, library_path
from .._errors import InvalidValueError, MXNetError
from .._hooks import frameworks_of_job
from . import program
from .child import end_as, run_child
from .timeline import Timeline

_BUDGET_VARIABLES = ("MXPOOL_CPU_BUDGET", "MXPOOL_GPU_BUDGET")
_SECONDS_PER_SAMPLE, _SECONDS_PER_CHECK = 0.02, 0.1


def _frameworks(text: str) -> tuple[str, ...]:
    names = tuple(name.strip().lower() for name in text.split(","))
    for name in names:
        if name not in FRAMEWORKS:
            raise argparse.ArgumentTypeError(f"'{name}' is none of {', '.join(FRAMEWORKS)}")
    return tuple(dict.fromkeys(names))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget", metavar="SIZE", help="such as 4GiB, for the host and for each GPU"
    )
    parser.add_argument(
        "--spill-dir", metavar="FOLDER", help="keep what does not fit on the host in files here"
    )
    parser.add_argument(
        "--frameworks",
        type=_frameworks,
        default=(),
        metavar="A,B",
        help=f"adapt only these, of {', '.join(FRAMEWORKS)}",
    )
    wide = parser.add_mutually_exclusive_group()
    wide.add_argument("--eager", action="store_true", help="PyTorch computes every tensor at once")
    wide.add_argument(
        "--lazy-cuda", action="store_true", help="PyTorch's wide tensors stay lazy on a GPU too"
    )
    parser.add_argument("--summary", action="store_true", help="print the use of memory at exit")
    parser.add_argument("--plot", metavar="FILE", help="draw the use of memory over time")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("-m", action="store_true", help="run a module, as python -m does")
    kinds.add_argument("--exec", action="store_true", help="run a program, such as torchrun")
    parser.add_argument(
        "script", nargs=argparse.PARSER, help="the script, module or program, and its own arguments"
    )


def _command(arguments: argparse.Namespace, words: list[str]) -> list[str]:
    if arguments.exec:
        return program.for_program(words)
    for name in arguments.frameworks:
        if folder_of(name) is None:
            raise MXNetError(f"{name} is not installed in {sys.executable}")
    return program.for_module(words) if arguments.m else program.for_script(words)


def _preload_path() -> str:
    folder, name = os.path.split(library_path("preload"))
    if " " in folder or ":" in folder:  # which separate the entries of LD_PRELOAD
        folder = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_DIRECTORY)}"
    return os.path.join(folder, name)


def _run_within_job(arguments: argparse.Namespace, command: list[str]) -> NoReturn:
    """The outer job's budget still holds, and these options serve each process of this part."""
    for option in ("plot", "eager", "lazy_cuda"):
        if getattr(arguments, option):
            flag = "--" + option.replace("_", "-")
            raise InvalidValueError(
                f"this runs under mxpool run already; give {flag} to the outer one"
            )
    folder = arguments.spill_dir and os.path.abspath(arguments.spill_dir)
    _core.Overseer(arguments.budget or "", folder, "", "", "", False, 0)  # which checks them
    settings = dict.fromkeys(_BUDGET_VARIABLES, arguments.budget)
    settings |= {"MXPOOL_SPILL_DIR": folder, "MXPOOL_SUMMARY": "1" * arguments.summary}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, os.environ | {k: v for k, v in settings.items() if v})


def _count_oom_kills() -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(pathlib.Path("/proc/vmstat").read_text().split("\noom_kill ")[1].split()[0])
    return 0


def _say(text: bytes, start: str = "mxpool: ") -> None:
    with contextlib.suppress(OSError):  # the exit status must stay the job's
        if text:
            print(start + text.decode(errors="replace"), file=sys.stderr, flush=True)


def run(arguments: argparse.Namespace) -> NoReturn:
    words = arguments.script[arguments.script[0] == "--" :]
    command = _command(arguments, words)
    if arguments.budget is not None and not arguments.budget.strip():
        raise InvalidValueError("--budget is empty; give a size such as 4GiB")
    if frameworks_of_job() is not None:
        _run_within_job(arguments, command)
    timeline = Timeline(arguments.plot, words[0]) if arguments.plot else None

    environment = dict(os.environ)
    for name in _BUDGET_VARIABLES if arguments.budget else ():
        environment.pop(name, None)
    usual_folder = environment.pop("MXPOOL_SPILL_DIR", "").strip() or None
    wants_summary = environment.pop("MXPOOL_SUMMARY", "").strip() == "1" or arguments.summary
    preload, site = _preload_path(), os.path.join(PACKAGE_FOLDER, "_site")
    overseer = _core.Overseer(
        arguments.budget or "",
        usual_folder if arguments.spill_dir is None else arguments.spill_dir,
        ",".join(arguments.frameworks),
        preload,
        site,
        wants_summary or timeline is not None,
        0 if arguments.eager else 1 + arguments.lazy_cuda,
    )
    for name, first in (("LD_PRELOAD", preload), ("PYTHONPATH", site)):
        environment[name] = ":".join(filter(None, (first, environment.get(name))))
    environment[_core.job_variable] = overseer.path
    environment["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # its own allocators call mmap
    # Or MKL keeps the scratch of every shape of product, where no refusal can free it.
    environment.setdefault("MKL_DISABLE_FAST_MM", "1")

    def tick() -> None:
        samples = overseer.take_samples()
        if timeline:
            timeline.add(samples)
        _say(overseer.take_refusal_before_crash(), "mxpool: just before it failed, ")

    oom_kills = _count_oom_kills()
    status = run_child(
        command, environment, _SECONDS_PER_SAMPLE if timeline else _SECONDS_PER_CHECK, tick
    )
    tick()
    if status != 0:
        _say(overseer.take_unexplained_refusal(), "mxpool: before the job failed, ")
    if status != 0 and _count_oom_kills() > oom_kills:
        _say(b"the machine ran out of memory, and killed a process. Give a lower --budget")
    if wants_summary:
        _say(overseer.summary(), "")
    if timeline:
        try:
            timeline.draw()
        except (OSError, ValueError) as error:
            _say(str(error).encode(errors="replace"))
    end_as(status)
