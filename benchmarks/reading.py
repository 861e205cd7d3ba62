"""Reads two million pairs as `mxpool recommend --seen` does, beside Arrow's reading of the file."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

import mxpool as mx
from measure import Row, Work, race
from mxpool._cli import pairs
from mxpool._cli.batches import Batch
from mxpool._cli.ids import Ids
from mxpool._cli.listing import Column
from mxpool._cli.spool import Spool

PAIRS, USERS, ITEMS, BATCH = 2_000_000, 100_000, 50_000, 1024


def take_in(path: str, users: Ids, items: Ids) -> None:
    """Reads, checks and looks up the pairs, parks them on the disk, and fetches each batch's."""
    with contextlib.closing(Spool()) as spool:
        spool.add_batches(Batch(BATCH, {}) for _ in range(0, USERS, BATCH))
        served = pairs.RowsOfUsers([np.arange(USERS)], USERS, USERS)
        spool.add_seen(pairs.by_user(path, users, items, served, False))
        found = sum(len(batch.seen) for batch in spool)
    if found != PAIRS:
        raise RuntimeError(f"{found} pairs were read")


def column(folder: str, kind: str, count: int, as_text: bool) -> tuple[Ids, npt.NDArray[Any]]:
    rows = np.random.default_rng(count).integers(count, size=PAIRS)
    if not as_text:
        return Ids(Column(kind), count, None), rows
    names, path = [f"{kind}-{row * 7919:x}" for row in range(count)], os.path.join(folder, kind)
    with open(path, "w") as file:
        file.write("\n".join(names))
    return Ids(Column(kind), count, path), np.array(names, object)[rows]


def run(ctx: mx.Context) -> Iterator[Row]:
    import pyarrow.csv  # here, since a GPU's machine may lack it
    import pyarrow.parquet

    formats = {
        "csv": (pyarrow.csv.write_csv, pyarrow.csv.read_csv),
        "parquet": (pyarrow.parquet.write_table, pyarrow.parquet.read_table),
    }
    for as_text in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            users, user_cells = column(folder, "user", USERS, as_text)
            items, item_cells = column(folder, "item", ITEMS, as_text)
            for suffix, (write, read) in formats.items():
                path = os.path.join(folder, f"seen.{suffix}")
                write(pyarrow.table({"user": user_cells, "item": item_cells}), path)
                work = f"2M pairs of {'text ids' if as_text else 'numbers'}, {suffix}"
                entrants: dict[str, Work] = {
                    "mxpool": functools.partial(take_in, path, users, items),
                    "Arrow": functools.partial(read, path),
                }
                ours, theirs = race(entrants, ctx, 5).values()
                yield Row(work, "Arrow", theirs, "s")
                note = f"{ours / theirs:.1f} times Arrow's"
                yield Row(work, "mxpool", ours, "s", note, "8 times", ours <= 8 * theirs)
