"""Which columns of a file feed which input."""

import itertools
import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .._errors import InvalidValueError
from .._text.header import numbered_after
from .checkpoint import Shapes

if TYPE_CHECKING:
    from .._text.table import Table

Columns = dict[str, list[int]]


def by_position(path: str, count: int, shapes: Shapes, known: Columns) -> Columns:
    """The inputs whose columns are not `known` take the others in turn."""
    widths = {name: math.prod(shape or ()) for name, shape in shapes.items()}
    if len(shapes) == 1 and None in shapes.values():
        widths = dict.fromkeys(shapes, count)
    if sum(widths.values()) != count:
        raise InvalidValueError(
            f"'{path}' has {count} columns, but the inputs {', '.join(shapes)} "
            f"take {sum(widths.values())}. Name the columns in a header, or give --shape. "
            "Save from pandas with index=False, or choose with --user-column and --item-column"
        )
    rest = (column for column in range(count) if [column] not in known.values())
    return {
        name: known.get(name) or [next(rest) for _ in range(width)]
        for name, width in widths.items()
    }


def _named_after(name: str, table: "Table") -> list[int]:
    """The column of that name, or else those such as name_1 and name_2, by their numbers."""
    if (column := table.find_column(name)) is not None:
        return [column]
    numbered = numbered_after(name, table.header)
    for (number, _), (following, _) in itertools.pairwise(numbered):
        if number == following:
            raise table.problem(f"two columns of {name} have the number {number}")
    return [column for _, column in numbered]


def by_name(
    path: str,
    table: "Table",
    shapes: Shapes,
    id_limits: Mapping[str, int | None],
    carried: int | None,
    known: Columns,
) -> Columns:
    """One input that no column is named after takes the others, if nothing else could be meant."""
    columns = {name: known.get(name) or _named_after(name, table) for name in shapes}
    unnamed = [name for name in shapes if not columns[name]]
    taken = {column for own in (*columns.values(), table.implied) for column in own}
    # A column without a name is the index that pandas writes.
    rest = [column for column, title in enumerate(table.header) if title and column not in taken]
    if len(unnamed) == 1:
        (name,) = unnamed
        is_one_id = id_limits[name] and math.prod(shapes[name] or ()) == 1
        if not is_one_id:
            columns[name] = [column for column in rest if column != carried]
        elif len(rest) == 1:
            columns[name] = rest
            print(
                f"mxpool: '{path}' has no column {name}, "
                f"so its column {table.header[rest[0]]!a:.80} is read as {name}",
                file=sys.stderr,
            )
    for name, shape in shapes.items():
        if not columns[name] or (shape is not None and len(columns[name]) != math.prod(shape)):
            found = ", ".join(ascii(title[:80])[1:-1] for title in table.header[:12])
            wanted = "" if shape is None else f" Input {name} takes {math.prod(shape)}."
            raise InvalidValueError(
                f"'{path}' has the columns {found}, "
                f"but the inputs are {', '.join(shapes)}.{wanted} "
                f"Name the column {name}, or several {name}_1, {name}_2 and so on"
            )
    return columns
