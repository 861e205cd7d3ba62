"""Score a file of rows with a checkpoint, and write each row's best items.

  mxpool predict model --input ids.csv --top-k 10 --exclude seen.csv --output top.csv

The output has the columns row, rank, item and score. Rows and ranks count from 0.
A model with one score a row, as for pairs of user and item, gives the columns row and score.
With --all item, such a model ranks every item for each row.
"""

import argparse

from .._errors import InvalidValueError
from . import checkpoint, options, pipeline
from .graph_scorer import Graph


def add_arguments(parser: argparse.ArgumentParser) -> None:
    checkpoint.add_arguments(parser)
    graph = parser.add_argument_group("what is scored").add_argument
    graph(
        "--all",
        metavar="INPUT",
        help="for a model of pairs: this input takes every id of its table",
    )
    graph(
        "--columns",
        type=options.span,
        metavar="FROM:TO",
        help="write these columns; with --top-k, choose among them",
    )
    graph(
        "--clip-ids",
        action="store_true",
        help="take the nearest row for an id outside its table, as MXNet does",
    )
    options.add_arguments(
        parser, "CSV or Parquet with a column for each input, .npy or LibSVM", needs_input=True
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.clip_ids and pipeline.names_users(arguments):
        raise InvalidValueError("--clip-ids does not go with --user-ids, --seen or --held-out")
    source = checkpoint.Source.named_by(arguments)
    graph = Graph(source, tuple(arguments.shape), arguments.clip_ids, arguments.all)
    pipeline.run(arguments, graph)
