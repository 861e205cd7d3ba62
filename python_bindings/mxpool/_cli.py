"""The `mxpool` command."""

import argparse
import sys
from collections.abc import Sequence

from . import _core, _traces
from ._errors import MXNetError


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
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except (MXNetError, OSError, ValueError) as error:
        print(f"mxpool: {error}", file=sys.stderr)
        return 1
    return 0
