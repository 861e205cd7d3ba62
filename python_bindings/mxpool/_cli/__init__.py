"""The `mxpool` command. Each subcommand is a module with add_arguments and run."""

import argparse
import os
import sys
from collections.abc import Sequence

from .. import _core
from .._errors import MXNetError
from . import info, inspect, predict, recommend, run, trace

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mxpool", description="Tools of the mxpool library.")
    parser.add_argument("--version", action="version", version=f"mxpool {_core.version}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (recommend, predict, inspect, info, trace, run):
        text = module.__doc__ or " "
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=text[0].lower() + text.splitlines()[0][1:-1],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    _core.advise_options(True)
    try:
        arguments.run(arguments)
    except KeyboardInterrupt:
        print("mxpool: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (MXNetError, OSError, ValueError, MemoryError) as error:
        cause = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
        print(f"mxpool: {str(error) or cause}", file=sys.stderr)
        return 1
    finally:
        _core.advise_options(False)
    return 0
