"""The options that predict and recommend share."""

import argparse
import re

from ..context import Context, cpu, gpu
from . import batches
from .checkpoint import positive

DEFAULT_K, DEFAULT_ROWS = 10, 1008  # whole register tiles


def _device(text: str) -> Context:
    if not (match := re.fullmatch(r"(cpu|gpu|cuda)(?:[:(]?(\d{1,9})\)?)?", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"'{text}' is not cpu, gpu or gpu:N")
    return cpu() if match[1] == "cpu" else gpu(int(match[2] or 0))


def span(text: str) -> tuple[int, int | None]:
    if not (match := re.fullmatch(r"(\d*):(\d*)", text.strip())):
        raise argparse.ArgumentTypeError(f"'{text}' is not a range such as 0:10")
    return int(match[1] or 0), int(match[2]) if match[2] else None


def add_arguments(parser: argparse.ArgumentParser, input_help: str, needs_input: bool) -> None:
    files = parser.add_argument_group("input and output").add_argument
    files("--input", required=needs_input, metavar="FILE", help=input_help)
    files("--input-format", choices=batches.READERS, help="(default: by its name and first lines)")
    files(
        "--output",
        required=True,
        metavar="FILE",
        help="CSV, .tsv, either with .gz, .parquet, .npy, or - for standard output",
    )
    files(
        "--top-k",
        type=positive,
        metavar="K",
        help=f"how many items a row gets (default: {DEFAULT_K})",
    )
    files(
        "--exclude",
        metavar="FILE",
        help="a table with the columns row and item: what to leave out, by number",
    )
    files("--id-column", metavar="NAME", help="carry this column of the input into the output")
    ids = parser.add_argument_group("users and items").add_argument
    ids("--user-ids", metavar="FILE", help="one id a line, for each row of the users' table")
    ids("--item-ids", metavar="FILE", help="one id a line, for each item")
    ids("--seen", metavar="FILE", help="a table with the columns user and item: what to leave out")
    for kind in ("user", "item"):
        ids(
            f"--{kind}-column",
            metavar="NAME",
            help=f"the column of {kind}s in those tables: its name, or its position from 0",
        )
    ids("--allow", metavar="FILE", help="one id a line: the only items that may appear")
    ids(
        "--held-out",
        metavar="FILE",
        help="a table like --seen, of the right answers: prints recall, NDCG and more",
    )
    work = parser.add_argument_group("the work").add_argument
    work("--device", type=_device, help="cpu, gpu or gpu:N (default: a GPU if there is one)")
    work("--budget", metavar="SIZE", help="such as 256MiB: for the host, the GPU and each worker")
    work("--threads", type=positive, metavar="N", help="of CPU kernels, in each process")
    work("--batch-size", type=positive, metavar="ROWS", help=f"(default: {DEFAULT_ROWS})")
    dask = parser.add_argument_group("on Dask")
    where = dask.add_mutually_exclusive_group().add_argument
    where(
        "--scheduler",
        metavar="ADDRESS",
        help="of a cluster whose workers see the model at the same path",
    )
    where("--workers", type=positive, metavar="N", help="start this many on this machine")
    dask.add_argument(
        "--item-shards",
        type=positive,
        default=1,
        metavar="N",
        help="also split the items, into N parts",
    )
