"""Write each user's best items, from a table of users and a table of items.

  mxpool recommend --users factors.npz:users --items factors.npz:items --output top.csv

The output has the columns user, rank, item and score. Ranks count from 0.
Without --user-ids and --item-ids, an id is the number of its row, from 0.
"""

import argparse

from .._errors import InvalidValueError
from . import options, pipeline
from .scoring import Model
from .table_scorer import FactorisationMachine, Place, Tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables = parser.add_argument_group(
        "the tables", "Each is in a safetensors, .npy, .npz or .params file."
    ).add_argument
    tables("--users", metavar="FILE[:NAME]", help="a vector for each user")
    tables("--items", metavar="FILE[:NAME]", help="a vector for each item")
    tables("--item-bias", metavar="FILE[:NAME]", help="a number to add to each item's score")
    tables(
        "--metric",
        type=str.lower,
        choices=("dot", "cosine", "l2"),
        default="dot",
        help="l2 is the squared distance, smallest first (default: dot)",
    )
    machine = parser.add_argument_group("or SageMaker's factorisation machine").add_argument
    machine("--sagemaker", metavar="FILE", help="its model.tar.gz")
    machine("--user-features", type=options.span, metavar="FROM:TO", help="those that are users")
    machine(
        "--item-features",
        type=options.span,
        metavar="FROM:TO",
        help="(default: those after the users, or before them if the users do not start at 0)",
    )
    options.add_arguments(
        parser, "a list of users, or a table with the column user (default: all)", needs_input=False
    )
    parser.set_defaults(columns=None)


def _model(arguments: argparse.Namespace) -> Model:
    users, items, bias = arguments.users, arguments.items, arguments.item_bias
    if arguments.sagemaker is not None:
        if users or items or bias or arguments.metric != "dot":
            raise InvalidValueError(
                "--sagemaker does not go with --users, --items, --item-bias or --metric"
            )
        if arguments.user_features is None:
            raise InvalidValueError(
                "the model does not say which features are users; give --user-features FROM:TO"
            )
        path = Place.of(arguments.sagemaker).path
        return FactorisationMachine(path, arguments.user_features, arguments.item_features)
    if arguments.user_features or arguments.item_features:
        raise InvalidValueError("--user-features and --item-features need --sagemaker")
    if users is None or items is None:
        raise InvalidValueError("give --users and --items, or --sagemaker")
    bias = None if bias is None else Place.of(bias)
    return Tables(Place.of(users), Place.of(items), bias, arguments.metric)


def run(arguments: argparse.Namespace) -> None:
    pipeline.run(arguments, _model(arguments), by_user=True)
