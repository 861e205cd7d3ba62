"""Run an unchanged MXNet script with mxpool as its storage."""

import argparse
import atexit
import os
import runpy
import sys
from collections.abc import Callable

from .. import _core
from .._errors import FileError
from ..plugins import mxnet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget", metavar="SIZE", help="such as 4GiB, for the host and for each GPU"
    )
    parser.add_argument(
        "--spill-dir",
        metavar="FOLDER",
        help="serve host requests beyond the budget from files here",
    )
    parser.add_argument("--summary", action="store_true", help="print the use of memory at exit")
    parser.add_argument("script", nargs=argparse.PARSER, help="the script, and its own arguments")


def _print_summary(process: int) -> None:
    if os.getpid() == process:
        print(_core.mxnet_summary(), file=sys.stderr)


def run(arguments: argparse.Namespace) -> Callable[[], object]:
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
