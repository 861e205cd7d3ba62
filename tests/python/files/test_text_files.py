"""The readers of CSV, LibSVM and traces, across their blocks and on damaged files."""

import csv
import gzip
import random

import numpy as np
import pytest

import mxpool as mx
from mxpool._cli.columns import by_name
from mxpool._text import open_table
from mxpool._text.libsvm import Libsvm
from mxpool._text.lines import MAX_LINE
from mxpool._trace_file import read_trace


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "a").write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / "a")

    return save


def numbers_in(path, count=10**6):
    table = open_table(path, [])
    columns = range(table.num_columns)
    return [x for rows in table.read(count, columns) for x in table.reals(rows, columns).flat]


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize(
    "content",
    [
        "1,2\n3,4\n".encode("utf-16-be"),
        "\ufeff1,2\n3,4\n".encode("utf-16-be"),
        "1,2\n3,4\n".encode("utf-32"),
        "größe1,größe2\n1,2\n3,4\n".encode("latin-1"),
        "特征1,特征2\n1,2\n3,4\n",
        "\ufeffx 1,x 2\n1,2\n3,4",
        '1\xa0,"2" \n\t"3"\t,\xa0"4"\xa0\n',
        "_1,_2\n1,2\n3,4\n",
        '1|2|\n# a "remark\n3|4|\n',
        " 1 2 \n# 5 6\n 3   4\n",
    ],
    ids=range(10),
)
def test_forms_of_one_table(saved, content, count):
    assert numbers_in(saved(content), count) == [1, 2, 3, 4]


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('"1"2\n3\n', "line 1: a quote is not closed, or text follows"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3: a is 'a', which is not a number"),
        ("1,2\n#N/A\n3,4\n", "line 2: the row has 1 field"),
        ("1\n--\n2\n", "line 2: field 1 is '--'"),
        ("1\n2\n\x1a", "line 3: "),
        ('1\n"1" 200\n', "line 2: a quote is not closed, or text follows"),
        *((f"{mark}2\n3\n", "line 1: field 1") for mark in "\u200b\u2060\u3164\u2212\x7f'$"),
        (b"\xa02\n3\n", "line 1: field 1"),
        ("1\n1e39\n", "line 2: field 1 is '1e39', which is beyond the range of float32"),
        ("1\n-3.4028236e38\n", "line 2: .*float32"),
        ("1\n1e999\n", "line 2: .*float32"),
        *((f"1\n{text}\n", "line 2: .*not a number") for text in ("inf", "nan", "1_0", "\u0663")),
        ("1;1.234\n2;0,5\n", "line [12]: .*mark thousands"),
        ("1;0,5\n2;1.234\n", "line 2: .*mark thousands"),
        (gzip.compress(b"1\n", mtime=0), r"not text; the file starts with '\\x1f\\x8b"),
        ("version https://git-lfs.github.com\nsize 12\n", "starts with 'version https://git-lfs"),
        ("1\n2\n".encode("utf-16")[:-1], "damaged"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_is_refused(saved, content, message, count):
    with pytest.raises(ValueError, match=message):
        numbers_in(saved(content), count)


@pytest.mark.parametrize("marks", [",.", ";,", "\t."])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    "values",
    [[[0.5], [1e-5]], [[7, 0.5], [8, 2.0]], [[0, 1, 2], [3, 4, 5]], [[4], [5]]],
    ids=range(4),
)
def test_the_header_that_pandas_makes_up_is_never_a_row(saved, values, marks, quoting):
    frame = pytest.importorskip("pandas").DataFrame(values)
    options = {"sep": marks[0], "decimal": marks[1], "quoting": quoting}
    batch = next(mx.io.CSVIter(saved(frame.to_csv(**options)), frame.shape[1:], 2))
    assert batch.pad == 0
    np.testing.assert_array_equal(batch.data[0].asnumpy(), np.float32(values))
    if values != [[4], [5]]:  # which would have the bytes of three rows
        with pytest.raises(ValueError, match=r"line 1: .* pandas"):
            numbers_in(saved(frame.to_csv(index=False, **options)))


@pytest.mark.parametrize("shape", [(1, 3), (4, 1), (4, 2), (4, 3)])
@pytest.mark.parametrize("form", ["%d", "%.18e"])
def test_rows_may_count_from_zero(saved, shape, form):
    values = np.arange(np.prod(shape))
    np.savetxt(path := saved(""), values.reshape(shape), form, ",")
    assert numbers_in(path) == values.tolist()


def users_in(path):
    table = open_table(path, ["user"])
    column = table.find_column("user") or 0
    return [x for rows in table.read(9, [column]) for x in table.integers(rows, column)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("age,user,z\n30,5,1\n6,1\n", "line 3: the row has 2 fields, but the header has 3"),
        ("user,n\n1,a\n####,b\n3,c\n", "line 3: user is '####'"),
        ("user,n\n1,a\n####,\n", "line 3: user is '####'"),
        ("user\n1\n########\n3\n", "line 3: user is '########'"),
        ("####,1\n2,3\n", "line 1: field 1 is '####'"),
        ("user\n1.234\n", "line 2: .*mark thousands"),
        ("user;n\n1,000;a\n", "line 2: .*mark thousands"),
        ("user,note\n1234\n5,a\n", "line 2: the row has 1 field, but the header has 2"),
        ("user\n0x10\n", "line 2: user is '0x10'"),
    ],
    ids=range(9),
)
def test_a_row_that_could_be_a_strangers_is_refused(saved, content, message):
    with pytest.raises(ValueError, match=message):
        users_in(saved(content))


@pytest.mark.parametrize(
    "content",
    [
        "age,user,z\n30,1234,\n6,5,1\n",
        "####\nuser,n\n1234,a\n####\n### remark\n5,b\n",
    ],
    ids=range(2),
)
def test_rows_that_leave_no_doubt(saved, content):
    assert users_in(saved(content)) == [1234, 5]


def test_a_column_of_another_name_is_read_with_a_notice(saved, capsys):
    path = saved("item\n1\n")
    columns = by_name(path, open_table(path, ["user"]), {"user": ()}, {"user": 9}, None, {})
    assert columns == {"user": [0]}
    assert "column 'item' is read as user" in capsys.readouterr().err


def test_the_largest_float32_is_read(saved):
    batch = mx.io.CSVIter(saved("3.4028235e38\n"), (1,), 1).next()
    assert batch.data[0].asscalar() == np.finfo(np.float32).max


def test_a_huge_number_beside_a_large_id_is_not_made_an_integer(saved):
    batch = mx.io.CSVIter(saved("16777217,1e30\n"), (2,), 1).next()
    assert batch.data[0].asnumpy().tolist() == [[16777217, 1e30]]


def test_what_the_csv_module_writes_is_read_back_across_blocks(tmp_path):
    rng = random.Random(0)
    names = ["".join(rng.choices('a1 ,"\né#', k=rng.randrange(9))) for _ in range(20_000)]
    names[7::5000] = ['x"\n' * 150_000] * 4
    with open(tmp_path / "a", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([("name", "user"), *zip(names, range(len(names)), strict=True)])
    table = open_table(str(tmp_path / "a"), ["user"])
    (rows,) = table.read(10**6, [1], [0])
    assert table.integers(rows, 1).tolist() == list(range(len(names)))
    assert [name.decode() for name in table.texts(rows, 0)] == names


def test_a_line_past_the_limit_is_refused(saved):
    with pytest.raises(
        ValueError, match=f"line 2: the line is longer than the limit of {MAX_LINE}"
    ):
        numbers_in(saved("1\n" + "2" * (MAX_LINE + (2 << 20))))


def test_a_line_far_down_is_named(saved):
    with pytest.raises(ValueError, match="line 100003: field 2 is '3x'"):
        numbers_in(saved("1,2\n" * 50_000 + "\n# remark\n" + "1,2\n" * 50_000 + "1,3x\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0:1\n1 1:1e39\n", "line 2: .*float32"),
        ("1 0:1\n1e39 1:1\n", "line 2: .*float32"),
        (" qid:8\n1 0:1\n 1:1\n", "line 3: .*label"),
        ("1 0:1\n#N/A 0:2\n", "line 2: .*label"),
        (" qid:8:6\n", "line 1: .*label"),
        ("1 0:1:2 3\n", "line 1: '0:1:2'"),
        ("\u200b1\n1 0:1\n", "line 1: .*label"),
    ],
)
def test_what_libsvm_refuses(saved, text, message):
    with pytest.raises(ValueError, match=message):
        Libsvm(saved(text), 4).read(9)


def check_table(path):
    assert np.isfinite(np.float32(numbers_in(path, 2))).all()


def check_ids(path):
    table = open_table(path, ["row", "item"])
    for rows in table.read(9, range(table.num_columns)):
        for column in range(table.num_columns):
            ids = table.require_below(rows, column, table.integers(rows, column), 100)
            assert all(0 <= each < 100 for each in ids)


def check_libsvm(path):
    rows = Libsvm(path, 100).read(9)
    assert rows.lengths.sum() == len(rows.values) == len(rows.indices)
    assert all(0 <= each < 100 for each in rows.indices)


def check_trace(path):
    for trace in read_trace(path):
        assert trace.replay(2**30, 2**21, False).peak_in_use <= 2**30


@pytest.mark.parametrize(
    ("check", "seed"),
    [
        (check_table, b'Title\na;b\n1,5;"2"\n# remark\n3;4e1\n'),
        (check_table, "1\t2\r\n3\t4\r\n".encode("utf-16")),
        (check_ids, b'row,item\n0,"1"\n2.0,3\n'),
        (check_libsvm, b"1 qid:2 7:.5 3:1 # remark\n-1 99:2\n"),
        (
            check_trace,
            b"action,id,bytes,context,seconds,in_use,committed,budget\n"
            b"alloc,1,9,cpu(0),0.5,9,9,9\nfree,1,,cpu(0),1,0,9,9\n",
        ),
    ],
    ids=range(5),
)
def test_a_damaged_file_is_read_or_refused_by_name(saved, check, seed):
    check(saved(seed))
    rng, refusals = random.Random(0), []
    for _ in range(400):
        damaged = bytearray(seed)
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(damaged) + 1)
            damaged[at : at + rng.randrange(4)] = rng.choices(
                b'09"#,;:.-e \t\r\n\0\xff', k=rng.randrange(3)
            )
        path = saved(bytes(damaged))
        try:
            check(path)
        except mx.MXNetError as error:
            refusals.append(str(error))
    assert refusals
    assert all(path in refusal for refusal in refusals)
