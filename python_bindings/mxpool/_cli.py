"""The `mxpool` command."""

import argparse
import atexit
import os
import runpy
import sys
from collections.abc import Callable, Sequence

from . import _core, _traces
from ._errors import FileError, MXNetError
from .plugins import mxnet


def _trace(arguments: argparse.Namespace) -> None:
    traces = _traces.read(arguments.file)
    for trace in traces:
        page_size = _traces.page_size_for(trace, arguments.page_size)
        budget = trace.smallest_budget(page_size)
        peak = trace.replay(budget, page_size, False).peak_in_use
        print(f"{trace.context or 'trace'}: {len(trace)} events")
        print(f"  peak in use      {peak} bytes ({_core.format_size(peak)})")
        print(
            f"  smallest budget  {budget} bytes ({_core.format_size(budget)}),",
            f"in pages of {_core.format_size(page_size)}",
        )
    if not traces:
        print("The trace has no events.")
    if arguments.plot:
        _traces.plot(arguments.file, arguments.plot, page_size=arguments.page_size)


def _print_summary(process: int) -> None:
    if os.getpid() == process:
        print(_core.mxnet_summary(), file=sys.stderr)


def _run(arguments: argparse.Namespace) -> Callable[[], object]:
    words = arguments.script[arguments.script[0] == "--" :]
    path = os.path.abspath(words[0])
    if not os.path.isfile(path):
        raise FileError(f"there is no script '{words[0]}'")
    mxnet.install(arguments.budget, arguments.spill_dir)
    if arguments.summary:
        atexit.register(_print_summary, os.getpid())
    sys.argv = words
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    return lambda: runpy.run_path(path, run_name="__main__")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mxpool", description="Tools of the mxpool library.")
    parser.add_argument("--version", action="version", version=f"mxpool {_core.version}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "find the smallest budget that an allocation trace needs"
    trace = commands.add_parser("trace", help=summary, description=summary.capitalize() + ".")
    trace.add_argument("file", help="a CSV file with the columns action, id and bytes")
    trace.add_argument(
        "--page-size",
        metavar="SIZE",
        help="such as 4KiB (default: the host's for a trace of the host, else 2MiB)",
    )
    trace.add_argument("--plot", metavar="IMAGE", help="also draw the trace (needs matplotlib)")
    trace.set_defaults(run=_trace)

    summary = "run an unchanged MXNet script with mxpool as its storage"
    run = commands.add_parser("run", help=summary, description="R" + summary[1:] + ".")
    run.add_argument("--budget", metavar="SIZE", help="such as 4GiB, for the host and for each GPU")
    run.add_argument(
        "--spill-dir",
        metavar="FOLDER",
        help="serve host requests beyond the budget from files here",
    )
    run.add_argument("--summary", action="store_true", help="print the use of memory at exit")
    run.add_argument("script", nargs=argparse.PARSER, help="the script, and its own arguments")
    run.set_defaults(run=_run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        script = arguments.run(arguments)
    except (MXNetError, OSError, ValueError) as error:
        print(f"mxpool: {error}", file=sys.stderr)
        return 1
    if script is not None:
        script()  # its errors are its own, and keep their tracebacks
    return 0
