"""What predict and recommend both do: check every input, score the batches, write the results."""

import argparse
import contextlib
import dataclasses
import functools
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator

import numpy as np

from .. import _core, storage
from .._errors import InvalidValueError
from ..context import cpu, gpu, num_gpus
from . import batches, cluster, output, pairs, scoring, writers
from .batches import Batch, Inputs
from .evaluation import Summary
from .ids import Ids
from .listing import Column
from .options import DEFAULT_K, DEFAULT_ROWS
from .scoring import Job, Model, Request, Scorer
from .spool import Spool

# The results of one batch are held outside the budget, so their number is bounded.
_MOST_RESULTS = 1 << 21
_FILES = ("input", "exclude", "user_ids", "item_ids", "seen", "allow", "held_out")


def names_users(arguments: argparse.Namespace) -> bool:
    names = "user_ids", "user_column", "seen", "held_out"
    return any(getattr(arguments, name) is not None for name in names)


def _given(arguments: argparse.Namespace, *names: str) -> list[str]:
    return ["--" + name.replace("_", "-") for name in names if getattr(arguments, name)]


def _check(arguments: argparse.Namespace, model: Model, output_format: str) -> None:
    given = functools.partial(_given, arguments)
    if arguments.columns and not arguments.top_k:
        for option in given("exclude", "seen", "allow", "held_out"):
            raise InvalidValueError(f"{option} needs --top-k")
    if arguments.exclude is not None and arguments.seen is not None:
        raise InvalidValueError("give --exclude or --seen, and not both")
    if arguments.exclude is not None and arguments.item_ids is not None:
        raise InvalidValueError("--exclude counts items by number; with --item-ids, give --seen")
    if (getattr(arguments, "all", None) or "").lower() == "user":
        for option in given("user_ids", "seen", "held_out"):
            raise InvalidValueError(
                f"{option} takes the rows for users, so it does not go with --all user. "
                "--item-ids, --allow and --exclude then concern the users that are ranked"
            )
    if arguments.item_shards > 1 and not (arguments.scheduler or arguments.workers):
        raise InvalidValueError("--item-shards needs --scheduler or --workers")
    carried = arguments.id_column or ""
    if arguments.user_column and not given("input", "user_ids", "seen", "held_out"):
        raise InvalidValueError("--user-column needs a table, such as --seen or --user-ids")
    if carried and arguments.input is None:
        raise InvalidValueError("--id-column needs --input")
    if output_format == "npy":
        for option in given("id_column", "user_ids", "item_ids"):
            raise InvalidValueError(f"{option} needs CSV or Parquet as the output")
    for path in (*(getattr(arguments, name) for name in _FILES), *model.paths()):
        if (
            path
            and os.path.isfile(path)
            and os.path.exists(arguments.output)
            and os.path.samefile(path, arguments.output)
        ):
            raise InvalidValueError(f"the output would replace '{path}', which is an input")


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield lambda rows: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=" rows", unit_scale=total >= 10_000) as bar:
        yield bar.update


def _columns(given: tuple[int, int | None] | None, width: int) -> range:
    start, stop = given or (0, None)
    if not start < (width if stop is None else stop) <= width:
        raise InvalidValueError(f"--columns must name a part of the output's columns, 0:{width}")
    return range(start, stop or width)


def _job(arguments: argparse.Namespace, model: Model, is_remote: bool) -> Job:
    device = arguments.device or (gpu() if not is_remote and num_gpus() else cpu())
    share = max(storage.num_threads() // arguments.workers, 1) if arguments.workers else None
    fingerprints = tuple((path, _core.MappedFile(path).fingerprint()) for path in model.paths())
    return Job(model, fingerprints, device, arguments.budget, arguments.threads or share)


def _single_ids(inputs: Inputs) -> dict[str, int]:
    """The length of each such input's table."""
    return {
        name: limit
        for name, limit in inputs.limits.items()
        if limit and math.prod(inputs.shapes[name] or ()) == 1
    }


def _gives_one_score(scorer: Scorer, batch_size: int | None) -> bool:
    shapes = scorer.inputs.shapes
    row = Batch(1, {name: np.zeros((1, *(shape or ()))) for name, shape in shapes.items()})
    try:
        return scorer.form(row, batch_size or 2, batch_size is not None)[0] == 1
    except InvalidValueError:
        return False  # only the file's rows tell some input's shape


def _with_items(scorer: Scorer, arguments: argparse.Namespace) -> Inputs:
    """If a row has one score, its item is not a column of the output, but the input named item."""
    inputs = scorer.inputs
    for name, count in _single_ids(inputs).items():
        if name.lower() == "item" and _gives_one_score(scorer, arguments.batch_size):
            items = Ids(Column("item", arguments.item_column), count, arguments.item_ids)
            shapes = inputs.shapes | {name: inputs.shapes[name] or ()}
            return dataclasses.replace(inputs, shapes=shapes, items=(name, items))
    return inputs


def _with_users(inputs: Inputs, arguments: argparse.Namespace) -> Inputs:
    """The user is the input of that name, or else the only one that is a single id."""
    counts = _single_ids(inputs)
    names = [name for name in counts if name.lower() == "user"] or list(counts)
    if len(names) != 1:
        raise InvalidValueError(
            "--user-ids, --seen and --held-out need an input named user, or just one that is "
            f"a single id, but the inputs are {', '.join(inputs.shapes)}"
        )
    (name,) = names
    shapes = inputs.shapes | {name: inputs.shapes[name] or ()}
    users = Ids(Column("user", arguments.user_column), counts[name], arguments.user_ids)
    return dataclasses.replace(inputs, shapes=shapes, users=(name, users))


def _rows(arguments: argparse.Namespace, inputs: Inputs) -> Iterator[Batch]:
    path, size = arguments.input, arguments.batch_size or DEFAULT_ROWS
    if path is None and inputs.users is not None:
        name, users = inputs.users
        for first in range(0, users.count, size):
            rows = np.arange(first, min(first + size, users.count))
            yield Batch(len(rows), {name: rows})
    else:
        read = batches.READERS[arguments.input_format or batches.format_of(path)]
        yield from read(path, inputs, size, arguments.id_column)


def _add_pairs(arguments: argparse.Namespace, inputs: Inputs, items: Ids, spool: Spool) -> None:
    if arguments.exclude is not None:
        spool.add_seen(pairs.by_row(arguments.exclude, spool.rows, items))
    if inputs.users is None or (arguments.seen is None and arguments.held_out is None):
        return
    name, users = inputs.users
    owners = (batch.inputs[name].ravel() for batch in spool)
    served = pairs.RowsOfUsers(owners, spool.rows, users.count)
    if arguments.seen is not None:
        spool.add_seen(pairs.by_user(arguments.seen, users, items, served, True))
    if arguments.held_out is not None and served.repeats:
        print("mxpool: --input repeats users, and the metrics count each row", file=sys.stderr)
    if (path := arguments.held_out) is not None and not spool.add_held_out(
        pairs.by_user(path, users, items, served, False)
    ):
        raise InvalidValueError(f"'{path}' has no item for these users, so nothing is evaluated")


def _take_in(
    arguments: argparse.Namespace, scorer: Scorer, spool: Spool, by_user: bool
) -> tuple[Request, writers.Layout]:
    """Reads and checks every input. Returns what to compute, and what to write."""
    inputs, path = scorer.inputs, arguments.input
    if arguments.item_ids or arguments.item_column:
        inputs = _with_items(scorer, arguments)
    tables = "exclude", "item_ids", "seen", "allow", "held_out"
    if not inputs.items and arguments.item_column and not _given(arguments, *tables):
        raise InvalidValueError("--item-column needs a table, such as --seen or --item-ids")
    if inputs.items and (ranking := _given(arguments, "exclude", "seen", "allow", "held_out")):
        raise InvalidValueError(
            f"{ranking[0]} needs --all {inputs.items[0]}, which ranks the items"
        )
    if by_user or names_users(arguments):
        inputs = _with_users(inputs, arguments)
    spool.add_batches(_rows(arguments, inputs))
    if spool.rows == 0:
        raise InvalidValueError(f"'{path}' has no rows of data")
    first = next(iter(spool))
    size = arguments.batch_size or max(first.rows, 2)  # squeeze would drop the axis of one row
    try:
        width, score_type = scorer.form(first, size, arguments.batch_size is not None)
    except InvalidValueError as error:
        raise InvalidValueError(f"the rows of '{path}' do not suit the graph: {error}") from None
    columns = _columns(arguments.columns, width)
    listed = None if inputs.items else arguments.item_ids
    items = Ids(Column("item", arguments.item_column), width, listed)
    _add_pairs(arguments, inputs, items, spool)
    k = min(arguments.top_k or (0 if arguments.columns else DEFAULT_K), len(columns))
    allowed = None if arguments.allow is None else items.listed_in(arguments.allow)
    request = Request(size, range(width), k, allowed, scorer.lowest_wins).within(columns)
    has_items = bool(arguments.columns or by_user or items.path) or len(columns) > 1
    users = inputs.users if by_user or arguments.user_ids is not None else None
    carried = arguments.id_column or ""
    layout = writers.Layout(
        spool.rows, columns, k, score_type, items if has_items else None, users, carried
    )
    if carried and (not carried.isprintable() or carried.lower() in layout.names()[:-1]):
        raise InvalidValueError(f"the output cannot have a further column named {carried!a}")
    return request, layout


def run(arguments: argparse.Namespace, model: Model, by_user: bool = False) -> None:
    """With `by_user` or --user-ids, a line of the output starts with its user and not its row."""
    output_format = output.format_of(arguments.output)
    _check(arguments, model, output_format)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    is_remote = bool(arguments.scheduler or arguments.workers)
    job = _job(arguments, model, is_remote)
    scorer = scoring.load(dataclasses.replace(job, device=cpu()) if is_remote else job)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(output.opened(arguments.output))
        spool = stack.enter_context(contextlib.closing(Spool()))
        request, layout = _take_in(arguments, scorer, spool, by_user)
        size = max(_MOST_RESULTS // (request.k or len(request.columns)), 1)
        pieces = (each.part(first, size) for each in spool for first in range(0, each.rows, size))
        if is_remote:
            client = stack.enter_context(cluster.connect(arguments.scheduler, arguments.workers))
            results = cluster.scores(client, job, pieces, request, arguments.item_shards)
        else:
            results = ((batch, scorer.score(batch, request)) for batch in pieces)
        results = ((batch, scores.rounded(layout.score_type)) for batch, scores in results)
        if layout.items is None and (arguments.top_k or 1) > 1:
            print("mxpool: the model gives one score a row, so nothing is ranked", file=sys.stderr)
        summary = Summary(layout, stack.enter_context(_progress(spool.rows)))
        writers.WRITERS[output_format](file, layout, summary.watching(results))
    summary.warn_of_nan()
    if arguments.held_out is not None:
        print(summary.metrics(), file=sys.stderr if arguments.output == "-" else sys.stdout)
