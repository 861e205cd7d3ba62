"""Find the smallest budget that an allocation trace needs."""

import argparse

from .. import _core, _traces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a CSV file with the columns action, id and bytes")
    parser.add_argument(
        "--page-size",
        metavar="SIZE",
        help="such as 4KiB (default: the host's for a trace of the host, else 2MiB)",
    )
    parser.add_argument("--plot", metavar="IMAGE", help="also draw the trace (needs matplotlib)")


def run(arguments: argparse.Namespace) -> None:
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
