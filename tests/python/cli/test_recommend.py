"""mxpool recommend and predict --all: real ids, metrics, and the formats of their files."""

import contextlib
import csv
import gzip
import importlib
import os
import pathlib
import signal
import tracemalloc

import numpy as np
import pytest

import mxpool as mx
from command_line import command, mxpool
from mxpool._cli import main
from mxpool._cli.ids import Ids
from mxpool._cli.listing import Column
from mxpool._cli.pairs import RowsOfUsers
from mxpool._cli.scoring import Request
from mxpool._cli.spool import Spool
from support import MiB, host_only, spare_budget

_rng = np.random.default_rng(1)
USERS, ITEMS = (np.float32(_rng.integers(-9, 10, (rows, 4))) for rows in (5, 12))
SCORES = USERS @ ITEMS.T
USER_IDS = ["ann", "#bob", "007", "7", "Zoë"]
ITEM_IDS = ["Fly, The", 'The "Thing"', *map(str, range(109, 99, -1))]
SEEN = [(user, int(item)) for user in (3, 1, 0) for item in np.argsort(-SCORES[user])[:2]]
IDS = "--user-ids users.txt --item-ids items.txt"
TABLES = "recommend --users f.npz:users --items f.npz:items --top-k 3 --output top.csv"
RECOMMEND = f"{TABLES} {IDS}"
PAIRS = f"predict m --all item --input rows.csv --top-k 3 --output top.csv {IDS}"


def write(name, text):
    pathlib.Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def write_pairs(name, pairs):
    with open(name, "w", newline="", encoding="utf-8") as file:
        lines = [(USER_IDS[user], ITEM_IDS[item]) for user, item in pairs]
        csv.writer(file).writerows([("user", "item"), *lines])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("f.npz", users=USERS, items=ITEMS, bias=np.arange(12) * 9)
    user, item = (
        mx.sym.Embedding(mx.sym.var(name), None, len(table), 4, name=f"{name}s")
        for name, table in (("user", USERS), ("item", ITEMS))
    )
    params = {"users_weight": mx.nd.array(USERS), "items_weight": mx.nd.array(ITEMS)}
    mx.model.save_checkpoint("m", 0, mx.sym.sum(user * item, axis=1), params, {})
    write("users.txt", "\n".join(USER_IDS))
    write("items.txt", "\n".join(ITEM_IDS))
    write("rows.csv", "\n".join(["user", *USER_IDS]))
    write_pairs("seen.csv", SEEN * 2)
    handler = signal.getsignal(signal.SIGTERM)
    yield tmp_path
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def run(capsys):
    def run(words, fails=False):
        status, printed = main(command(words)[3:]), capsys.readouterr()
        assert status == fails, printed.err
        return printed

    return run


def written(name="top.csv", opener=open):
    with opener(name, "rt", newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    assert header == ["user", "rank", "item", "score"]
    return [(user, int(rank), item, float(score)) for user, rank, item, score in lines]


def expected(scores=SCORES, seen=(), allowed=range(12), users=range(5), sign=-1, real=True):
    lines = []
    for user in users:
        order = np.argsort(sign * scores[user], kind="stable")
        best = [item for item in order if item in allowed and (user, item) not in seen][:3]
        for rank, item in enumerate(best):
            names = (USER_IDS[user], ITEM_IDS[item]) if real else (str(user), str(item))
            lines.append((names[0], rank, names[1], pytest.approx(scores[user, item], 1e-5, 1e-6)))
    return lines


@pytest.mark.parametrize("words", [RECOMMEND, PAIRS])
@pytest.mark.parametrize("batch_size", [2, 8])
def test_unseen_and_allowed_items_by_real_ids(run, words, batch_size):
    run(f"{words} --seen seen.csv --batch-size {batch_size}")
    assert written() == expected(seen=SEEN)
    allowed = [SEEN[0][1], min({0, 1} - {SEEN[0][1]})]
    write("allow.txt", "\n".join(["movieId", *(ITEM_IDS[item] for item in allowed)]))
    run(f"{words} --seen seen.csv --allow allow.txt --batch-size {batch_size}")
    assert written() == expected(seen=SEEN, allowed=allowed)


@pytest.mark.parametrize("words", [RECOMMEND, PAIRS])
def test_some_users_and_one_of_them_twice(run, words):
    write("rows.csv", "Today\nage;User\n1;7\n2;Zoe\u0308\n3;#bob\n4;7\n")
    run(f"{words} --input rows.csv --seen seen.csv --batch-size 3")
    assert written() == expected(seen=SEEN, users=[3, 4, 1, 3])


def test_ids_are_numbers_without_lists(run):
    write("seen.csv", "".join(f"{user},{item}.0\n" for user, item in [*SEEN, (0, 12)]))
    assert "skipped 1 seen item of 'seen.csv'" in run(f"{TABLES} --seen seen.csv").err
    assert written() == expected(seen=SEEN, real=False)
    write("rows.csv", "4\n2\n")
    run("predict m --all item --input rows.csv --columns : --output all.npy")
    assert np.load("all.npy").tolist() == SCORES[[4, 2]].tolist()


def test_metrics_and_a_bias(run):
    lengths = np.outer(*(np.linalg.norm(table, axis=1) for table in (USERS, ITEMS)))
    run(f"{RECOMMEND} --metric cosine")
    assert written() == expected(SCORES / lengths)
    run(f"{RECOMMEND} --metric l2")
    assert written() == expected(np.square(USERS[:, None] - ITEMS).sum(axis=2), sign=1)
    run(f"{RECOMMEND} --item-bias f.npz:bias")
    assert written() == expected(SCORES + np.arange(12) * 9)


@pytest.mark.parametrize("words", [RECOMMEND, PAIRS])
def test_held_out_items_over_uneven_batches(run, words):
    order = np.argsort(-SCORES, kind="stable")
    ranks = [(0, 0), (0, 7), (0, 0), (1, 2), (4, 5)]
    write_pairs("later.csv", [(user, order[user, rank]) for user, rank in ranks])
    lines = run(f"{words} --held-out later.csv --batch-size 2").out.splitlines()
    found = {name: float(value) for name, value in (line.split(": ") for line in lines)}
    sums = {"recall": 1.5, "precision": 2 / 3, "hit_rate": 2, "mrr": 4 / 3, "map": 1 / 2 + 1 / 3}
    sums["ndcg"] = 1 / (1 + 1 / np.log2(3)) + 1 / 2
    means = {f"{name}@3": total / 3 for name, total in sums.items()}
    assert found == pytest.approx({"users with held-out items": 3, **means}, abs=1e-6)
    printed = run(f"{words} --held-out later.csv --output -")
    assert ("recall@3" in printed.out, "recall@3: 0.5" in printed.err) == (False, True)


def test_seen_items_outside_the_catalogue_are_counted(run):
    write("seen.csv", pathlib.Path("seen.csv").read_bytes() + b"ann,Jaws\n7,99\n")
    printed = run(f"{RECOMMEND} --seen seen.csv").err
    assert "skipped 2 seen items of 'seen.csv' that the catalogue lacks, such as 'Jaws'" in printed
    assert written() == expected(seen=SEEN)


LISTS = {
    "header": "\n".join(["userId", *USER_IDS]),
    "title, mark and blank rows": "\ufeffOur users\r\n\r\nUSER\r\n" + "\r\n,\r\n".join(USER_IDS),
    "quotes under a header": "user\n" + "".join(f'"{each}"\n' for each in USER_IDS),
    "pandas": ",user\n" + "".join(f"{row},{each}\n" for row, each in enumerate(USER_IDS)),
    "semicolons": "Export\nUser;age\n" + "".join(f"{each};3\n" for each in USER_IDS),
    "empty columns": "".join(f"{each};;\n" for each in ["user", *USER_IDS]),
    "UTF-16": "\n".join(USER_IDS).encode("utf-16"),
}


@pytest.mark.parametrize("form", LISTS)
def test_lists_as_people_save_them(run, form):
    write("users.txt", LISTS[form])
    run(RECOMMEND)
    assert written() == expected()


def test_a_list_of_floats_matches_whole_numbers(run):
    write("items.txt", "".join(f"{item}.0\n" for item in range(20, 32)))
    write("allow.txt", "25")
    run(f"{RECOMMEND} --allow allow.txt")
    assert [line[2:] for line in written()] == [("25.0", score) for score in SCORES[:, 5]]


def test_an_id_stays_text_in_a_spreadsheet(run):
    write("users.txt", "=1+1\n@b\nc\nd\ne")
    write("items.txt", "\n".join(f"+{item}" for item in range(12)))
    run(RECOMMEND)
    assert [line[0] for line in written()[:4:3]] == ["'=1+1", "'@b"]
    assert written()[0][2] == f"'+{SCORES[0].argmax()}"


FAULTS = [
    ("--user-ids x", "a\nb\n\nc\nb\ne", "'x', line 5: the user 'b' is listed twice"),
    ("--user-ids x", "a\nb\nc\nd\ne\nf", "'x' has 6 ids, but there are 5 users"),
    ("--user-ids x", "user\na\nb\nc\nd", "'x' has 4 ids, but there are 5 users"),
    ("--user-ids x", 'user\na\nb\n""\nd\ne', "'x', line 4: the user is missing"),
    (
        "--seen x",
        "user,item\nann,100\nAnn,100",
        "line 3: user is 'Ann', which is not in 'users.txt'",
    ),
    ("--seen x", "user,item\n#eve,Jaws", "'x', line 2: user is '#eve'"),
    ("--seen x", "user,item\nann,\n", "'x', line 2: item is '', but must not be empty"),
    ("--seen x", "user,film\nann,100", "'x' must have the columns user and item"),
    ("--seen x", "", "'x' is empty"),
    ("--held-out x", "user,item\nann,Jaws", "line 2: item is 'Jaws', which is not in 'items.txt'"),
    ("--held-out x", "user,item\n", "nothing is evaluated"),
    ("--allow x", "Jaws\n100", "'x', line 1: item is 'Jaws', which is not in 'items.txt'"),
    ("--allow x", "100\n101\n100.0", "'x', line 3: the item '100.0' is listed twice"),
    ("--allow x", "item\n", "'x' lists no item"),
    ("--input x", "user\nann\neve", "'x', line 3: user is 'eve'"),
    ("--seen x.gz", gzip.compress(b"user,item\n" + b"ann,100\n" * 9)[:-6], "is truncated"),
    ("--seen x.gz", "user,item\n", "cannot read 'x.gz' as gzip"),
    ("--output users.txt", "", "would replace 'users.txt'"),
    ("--output top.npy", "", "--user-ids needs CSV or Parquet"),
    ("--users f.npz", "", "has 3 arrays; FILE:NAME takes one of: users, items, bias"),
    ("--users f.npz:bias", "", "f.npz:bias' must have a vector in each row, not shape (12,)"),
    ("--users g.npz:users", "", "there is no file 'g.npz'"),
    ("--item-bias f.npz:users", "", "must have shape (12,), not (5, 4)"),
]


@pytest.mark.parametrize(("options", "text", "message"), FAULTS, ids=[each[2] for each in FAULTS])
def test_an_error_names_its_cause_and_leaves_the_output(run, options, text, message):
    for name, content in (("x", text), ("x.gz", text), ("top.csv", "old")):
        write(name, content)
    files = sorted(os.listdir())
    assert message in run(f"{RECOMMEND} {options}", fails=True).err
    assert (pathlib.Path("top.csv").read_text(), sorted(os.listdir())) == ("old", files)


def test_all_names_an_input_of_ids(run):
    assert "'film', but the inputs are user, item" in run(f"{PAIRS} --all film", fails=True).err
    mx.model.save_checkpoint("m", 0, mx.sym.var("user") * mx.sym.var("item"), {}, {})
    assert "--all needs one id into an Embedding" in run(PAIRS, fails=True).err


def test_gzip(run):
    for name in ("rows.csv", "seen.csv", "items.txt"):
        write(f"{name}.GZ", gzip.compress(pathlib.Path(name).read_bytes()))
    run(f"{PAIRS} --input rows.csv.GZ --seen seen.csv.GZ --item-ids items.txt.GZ --output t.csv.gz")
    assert written("t.csv.gz", gzip.open) == expected(seen=SEEN)


def test_parquet(run):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    users = arrow.array([USER_IDS[user] for user, _ in SEEN]).dictionary_encode()
    tables = {
        "rows": {"tags": [[1]] * 5, "User": USER_IDS},
        "seen": {"item": [float(10**12 + item) for _, item in SEEN], "user": users},
        "items": {"id": 10**12 + np.arange(12)},
        "gap": {"user": ["ann", None]},
    }
    for name, columns in tables.items():
        parquet.write_table(arrow.table(columns), f"{name}.parquet", row_group_size=2)
    words = f"{PAIRS} --seen seen.parquet --item-ids items.parquet --output t.parquet --input"
    run(f"{words} rows.parquet --batch-size 2")
    lines = [tuple(line.values()) for line in parquet.read_table("t.parquet").to_pylist()]
    assert lines == [
        (user, rank, str(10**12 + ITEM_IDS.index(item)), score)
        for user, rank, item, score in expected(seen=SEEN)
    ]
    assert "'gap.parquet', row 1: user is ''" in run(f"{words} gap.parquet", fails=True).err
    write("bad.parquet", "user\nann\n")
    assert "cannot read 'bad.parquet' as Parquet" in run(f"{words} bad.parquet", fails=True).err


def test_parquet_that_python_cannot_represent_is_refused(run):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"user": ["ann"]}), "name.parquet", store_schema=False)
    write("name.parquet", pathlib.Path("name.parquet").read_bytes().replace(b"user", b"\xffser"))
    days = arrow.array([[2**31 - 1]], arrow.list_(arrow.date32()))
    parquet.write_table(arrow.table({"user": days}), "date.parquet")
    for name in ("name.parquet", "date.parquet"):
        assert f"cannot read '{name}' as Parquet" in run(f"{PAIRS} --input {name}", fails=True).err


def test_parquet_keeps_every_digit_and_carried_text(run):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    mx.model.save_checkpoint("m", 0, mx.sym.var("x") * 1, {}, {})
    columns = {"x": np.float32([0.1, 1e-30, 1.234]), "name": ["=1", " a ", "é"]}
    parquet.write_table(arrow.table(columns), "rows.parquet")
    run("predict m --input rows.parquet --id-column name --output t.parquet")
    wanted = {"row": [0, 1, 2], "score": columns["x"].tolist(), "name": columns["name"]}
    assert parquet.read_table("t.parquet").to_pydict() == wanted


def test_tables_from_params_npy_and_safetensors(run):
    np.save("a:b.npy", USERS.astype(np.float64))
    run(f"{RECOMMEND} --users a:b.npy --items m-0000.params:items_weight")
    assert written() == expected()
    pytest.importorskip("safetensors.numpy").save_file({"t": np.float16(-ITEMS)}, "t.safetensors")
    run(f"{RECOMMEND} --users m-0000.params:arg:users_weight --items t.safetensors")
    assert written() == expected(-SCORES)


@host_only
@pytest.mark.parametrize("words", [f"{RECOMMEND} --metric l2", PAIRS])
def test_on_dask(folder, words):
    pytest.importorskip("distributed")
    allowed = [0, 1, 2, 3, 9, 11]  # and so none in the second shard
    write("allow.txt", "\n".join(ITEM_IDS[item] for item in allowed))
    options = "--seen seen.csv --allow allow.txt --workers 2 --item-shards 3 --batch-size 2"
    result = mxpool(f"{words} {options}", folder)
    assert result.returncode == 0, result.stderr
    distances = np.square(USERS[:, None] - ITEMS).sum(axis=2)
    scores, sign = (distances, 1) if "l2" in words else (SCORES, -1)
    assert written() == expected(scores, SEEN, allowed, sign=sign)


def test_files_as_other_programs_save_them(run):
    np.savez("f.npz", users=USERS, items=ITEMS, dtype="float32")
    write("seen.csv", "userId;movieId;rating\nann;109,0;4\nann;1.080000e+02;5\n")
    assert run(f"{RECOMMEND} --seen seen.csv --top-k 12").err == ""
    unseen = {item for user, _, item, _ in written() if user == "ann"}
    assert unseen == set(ITEM_IDS) - {"109", "108"}


def test_likely_mistakes_are_named(run):
    write("items.csv", "item\n2\n")
    words = "predict m --all user --input items.csv --seen seen.csv --output -"
    assert "does not go with --all user" in run(words, fails=True).err
    write("rows.csv", "user\nann\nann\n")
    assert "repeats users" in run(f"{RECOMMEND} --input rows.csv --held-out seen.csv").err
    write("items.txt", "".join(f"{row},{row + 50}\n" for row in range(12)))
    assert "is a table, but has no column named item" in run(RECOMMEND, fails=True).err


@pytest.mark.parametrize("words", [RECOMMEND, PAIRS])
@pytest.mark.parametrize("users", [[0, 4, 1, 0], [2, 0, 3], [1], [3, 2]])
def test_a_list_of_users_needs_no_header(run, words, users):
    write("rows.txt", "\r\n".join(USER_IDS[user] for user in users))
    run(f"{words} --input rows.txt --seen seen.csv --batch-size 2")
    assert written() == expected(seen=SEEN, users=users)
    write("rows.txt", "ann\n\ncat\n")
    assert "line 3: user is 'cat'" in run(f"{words} --input rows.txt", fails=True).err


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
def test_users_whose_scores_are_nan_get_a_notice(run, metric):
    assert run(f"{RECOMMEND} --metric {metric}").err == ""
    users = USERS.copy()
    users[[3, 4], 1] = np.nan
    np.savez("f.npz", users=users, items=ITEMS)
    notice = run(f"{RECOMMEND} --metric {metric} --batch-size 2").err
    assert "user '7' and 1 more include NaN" in notice


@host_only
def test_ids_and_rows_take_no_memory_outside_the_budget(run):
    count = 300_000  # as Python's objects they would take 60 MiB
    np.savez("f.npz", users=np.ones((count, 1), "f"), items=np.float32([[3], [2], [1]]))
    write("users.txt", "".join(f"user-{row:x}\n" for row in range(count)))
    write("seen.csv", f"user,item\nuser-{count - 1:x},0\n")
    write("rows.csv", f"user\nuser-1\nuser-{count - 1:x}\n")
    importlib.import_module("mxpool._text.csv_table")
    tracemalloc.start()
    run(f"{TABLES} --user-ids users.txt --seen seen.csv --input rows.csv --budget 8MiB")
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [line[2] for line in written()] == ["0", "1", "2", "1", "2"]
    assert most < 24 * MiB


@pytest.mark.parametrize("repeats", [False, True])
def test_the_rows_of_many_users(repeats):
    owners = np.random.default_rng(0).permutation(200_000)[:150_000]
    owners[-1] = owners[0] if repeats else owners[-1]
    with spare_budget(MiB, mx.cpu()):
        served = RowsOfUsers(np.split(owners, 3), len(owners), 200_000)
    pairs = np.concatenate(list(served.pairs(np.arange(200_000), np.arange(200_000))))
    assert served.repeats == repeats
    assert pairs[pairs[:, 0].argsort()].tolist() == list(map(list, enumerate(owners.tolist())))


@host_only
def test_shards_order_distances_that_are_equal_in_float32():
    pytest.importorskip("distributed")
    items = np.float32([[4096, 0.75], [4096, 0.5], [4096, 0.25], [4096, 0]])
    np.savez("f.npz", users=np.zeros((1, 2), "f"), items=items)
    result = mxpool(f"{TABLES} --metric l2 --workers 1 --item-shards 2", ".")
    assert written() == [("0", rank, str(3 - rank), 2.0**24) for rank in range(3)], result.stderr


@pytest.mark.parametrize("real", [False, True])
def test_lists_and_pairs_as_pandas_saves_them(run, real):
    pandas = pytest.importorskip("pandas")
    users, items = (USER_IDS, ITEM_IDS) if real else (range(5), range(12))
    seen = [(users[user], items[item]) for user, item in SEEN if item > 1 and user == 3]
    pandas.Series(USER_IDS).to_csv("users.txt")
    pandas.Series(ITEM_IDS).to_csv("items.txt")
    pandas.Series([users[3], users[1]], index=[8, 2]).to_csv("rows.csv")
    pandas.Series(items[1:]).to_csv("allow.txt")
    pandas.DataFrame(seen).to_csv("seen.csv")
    words = f"{RECOMMEND if real else TABLES} --input rows.csv --allow allow.txt --seen seen.csv"
    run(words)
    left_out = [(user, item) for user, item in SEEN if item > 1 and user == 3]
    assert left_out
    assert written() == expected(seen=left_out, allowed=range(1, 12), users=[3, 1], real=real)
    assert "index that pandas" in run(f"{words} --item-column 1", fails=True).err


@pytest.mark.parametrize(
    ("options", "content"),
    [
        ("--user-ids", "0\n9\n8\n7\n6\n5\n"),
        ("--user-ids users.txt --input", "0\nann\n"),
        ("--allow", "0\n3.0\n2.0\n"),
        ("--user-ids users.txt --seen", "0,1\nann,3\n"),
        ("--user-column 0 --item-column 1 --seen", "0,1,2\n2,3,5\n"),
    ],
)
def test_a_first_line_that_may_be_pandas_header_is_refused(run, options, content):
    write("saved.csv", content)
    error = run(f"{TABLES} {options} saved.csv", fails=True).err
    assert "line 1" in error
    assert "header=False" in error


@host_only
def test_allowed_items_take_no_memory_outside_the_budget():
    count = 400_000
    write("allow.txt", "1\n" + "".join(f"{row}\n" for row in range(count - 70_000, count)))
    allowed = Ids(Column("item"), count, None).listed_in("allow.txt")
    assert allowed.tolist() == [1, *range(count - 70_000, count)]
    tracemalloc.start()
    part = Request(1, range(count), 1, allowed, False).within(range(2, count))
    items = part.items()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(items, allowed[1:])
    assert np.array_equal(part.allowed, allowed[1:] - 2)
    assert not allowed.flags.owndata
    assert most < allowed.nbytes // 4


@pytest.mark.parametrize(
    ("name", "option"), [("item", ""), ("movieId", ""), ("x", "--item-column x")]
)
def test_pairs_of_real_ids_are_scored(run, name, option):
    write("pairs.csv", f'{name},user\n"Fly, The",007\n103,ann\n')
    words = f"predict m --input pairs.csv {IDS} {option} --output -"
    assert run(f"{words} --id-column {name}").out.splitlines() == [
        f"user,score,{name}",
        f'007,{SCORES[2, 0]},"Fly, The"',
        f"ann,{SCORES[0, ITEM_IDS.index('103')]},103",
    ]
    assert "--seen needs --all item" in run(f"{words} --seen seen.csv", fails=True).err
    write("pairs.csv", f"{name},user\n3,ann\n")
    assert "line 2" in run(words, fails=True).err


def test_parked_files_avoid_a_folder_that_may_be_memory(monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    with contextlib.closing(Spool()) as spool:
        assert os.readlink(f"/proc/self/fd/{spool._batches.fileno()}").startswith("/var/tmp/")


@host_only
def test_a_refusal_advises_the_option():
    error = mxpool(f"{TABLES} --budget 64", ".").stderr
    assert "would suffice for this request: --budget 1MiB." in error
    assert "mx." not in error


def test_an_input_named_item_beside_one_whose_shape_only_the_file_tells(run):
    table = mx.sym.var("table")
    item, past = (mx.sym.Embedding(mx.sym.var(name), table, 12, 4) for name in ("item", "past"))
    net = mx.sym.FullyConnected(item + mx.sym.sum(past, axis=1), table, None, 12, True)
    mx.model.save_checkpoint("next", 0, net, {"table": mx.nd.array(ITEMS)}, {})
    write("rows.csv", "item,past_1,past_2\n3,4,5\n")
    scores = ITEMS @ ITEMS[3:6].sum(axis=0)
    lines = run("predict next --input rows.csv --item-ids items.txt --top-k 1 --output -").out
    assert list(csv.reader(lines.splitlines()))[1:] == [
        ["0", "0", ITEM_IDS[scores.argmax()], str(scores.max())]
    ]
