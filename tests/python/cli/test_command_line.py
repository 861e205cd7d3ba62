"""mxpool predict, inspect and info."""

import contextlib
import csv
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios

import numpy as np
import pytest

import mxpool as mx
from command_line import (
    ITEM_ROWS,
    ITEMS,
    SCORES,
    USER_ROWS,
    USERS,
    command,
    mxpool,
    save_model,
    top_lines,
)
from mxpool._cli import main
from support import CONTEXT, assert_same, host_only

IDS = [7, 999, 0, 7]
TOP = "predict m --node items --input ids.csv --top-k 3 --output top.csv"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    save_model(tmp_path / "m")
    (tmp_path / "ids.csv").write_text("user\n7\n999\n0\n7\n")
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield tmp_path
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def run(folder, capsys):
    """In this process. Gives the lines of top.csv, or else what was printed."""

    def run(words, fails=False):
        status, printed = main(command(words)[3:]), capsys.readouterr()
        assert status == fails, printed.err
        if fails or "top.csv" not in words:
            return printed.err if fails else printed.out
        return (folder / "top.csv").read_text().splitlines()

    return run


@pytest.mark.parametrize("batch_size", [1, 3, 1000])
def test_the_best_unseen_items(folder, run, batch_size):
    seen = [(row, int(item)) for row in (3, 0, 1) for item in np.argsort(-SCORES[IDS[row]])[:2]]
    (folder / "seen.csv").write_text(
        "Item;Row\n" + "".join(f"{item};{row}\n" for row, item in seen * 2)
    )
    lines = run(f"{TOP} --epoch 0 --exclude seen.csv --budget 64MiB --batch-size {batch_size}")
    assert lines == top_lines(SCORES[IDS], 3, seen)


def test_the_graphs_own_output_and_explicit_paths(folder, run):
    os.rename("m-symbol.json", "symbol.json")
    os.rename("m-0000.params", "params")
    lines = run(
        "predict --symbol symbol.json --params params --input ids.csv --top-k 1 --output top.csv"
    )
    shares = np.exp(SCORES[IDS] - SCORES[IDS].max(1, keepdims=True), dtype=float)
    found = np.loadtxt(lines[1:], delimiter=",")
    assert found[:, 2].tolist() == shares.argmax(1).tolist()
    np.testing.assert_allclose(found[:, 3], 1 / shares.sum(1), rtol=1e-5)


def test_empty_slots_get_no_line(folder, run):
    (folder / "seen.csv").write_text("row,item\n0,1\n1,0\n1,1\n")
    assert run(f"{TOP} --columns 0:2 --exclude seen.csv") == top_lines(
        SCORES[IDS, :2], 3, [(0, 1), (1, 0), (1, 1)]
    )


def test_columns_and_npy(folder, run):
    np.save("ids.npy", np.int32(IDS))
    run("predict m --node items --input ids.npy --columns 10:15 --output part.npy --batch-size 3")
    assert_same(np.load("part.npy"), SCORES[IDS, 10:15])
    run("predict m --node items --input ids.npy --top-k 2 --output top.npy")
    assert_same(np.load("top.npy")["item"], np.argsort(-SCORES[IDS], kind="stable")[:, :2])
    assert_same(np.load("top.npy")["score"], -np.sort(-SCORES[IDS])[:, :2])
    printed = run("predict m --node items --input ids.csv --columns 2999: --output -")
    assert printed.splitlines() == [
        "row,item,score",
        *(f"{row},2999,{SCORES[user, -1]}" for row, user in enumerate(IDS)),
    ]


def test_several_inputs_by_name_or_position(folder, run):
    user = mx.sym.Embedding(mx.sym.var("user"), input_dim=USERS, output_dim=6, name="users")
    save_model("m", mx.sym.broadcast_mul(user, mx.sym.var("mood").reshape((-1, 1))))
    for text in ("Mood,note,USER\n2,x,7\n-1,y,3\n", "7,2\n3,-1\n"):
        (folder / "ids.csv").write_text(text)
        assert run(TOP) == top_lines(SCORES[[7, 3]] * np.float32([[2], [-1]]), 3)


def test_a_bag_of_ids(folder, run):
    save_model(
        "m",
        mx.sym.Embedding(mx.sym.var("bag"), input_dim=USERS, output_dim=6, name="users").sum(
            axis=1
        ),
    )
    (folder / "ids.csv").write_text("1,2,3\n4,5,6\n")
    assert run(TOP) == top_lines(SCORES[1:7].reshape(2, 3, -1).sum(1), 3)


def lookup(ids):
    return mx.sym.Embedding(ids, input_dim=USERS, output_dim=6, name="users")


@pytest.mark.parametrize("text", ["a,b,user\n2,3,7", "shift_1,user,x,shift_2\n2,7,9,3", "7,2,3"])
def test_a_named_input_beside_one_of_several_columns(folder, run, text):
    shift = mx.sym.var("shift", shape=(0, 2)).sum(axis=1, keepdims=True)
    save_model("m", mx.sym.broadcast_add(lookup(mx.sym.var("user")), shift))
    (folder / "ids.csv").write_text(text)
    assert run(TOP) == top_lines([ITEM_ROWS @ (USER_ROWS[7] + 5)], 3)


def save_graph(symbol, **params):
    mx.model.save_checkpoint("m", 0, symbol, params, {})


ALL = "predict m --input ids.csv --columns : --output top.csv"


@pytest.mark.parametrize(
    "text",
    [
        "x_10,x_1,x_2\n30,10,20",
        "name,X2,X1,X3\nAnna,20,10,30",
        "name x.0 x.1 x.2\nAnna 10 20 30",
        "Export\nx 3;note;x 2;x 1\n30;a, b;20;10",
    ],
)
def test_numbered_columns_go_by_their_numbers(folder, run, text):
    save_graph(mx.sym.var("x") * 1)
    (folder / "ids.csv").write_text(text)
    assert run(ALL)[1:] == ["0,0,10.0", "0,1,20.0", "0,2,30.0"]


def test_a_npy_value_beyond_float32(run):
    save_graph(mx.sym.var("x") * 1)
    np.save("x.npy", [[1, 2], [3, -1e39]])
    assert "row 1: x is -1e+39, which is beyond" in run(f"{ALL} --input x.npy", fails=True)


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (lambda x: x.swapaxes(0, 1), ""),
        (lambda x: x.swapaxes(0, 1), "--batch-size 2"),
        (lambda x: x.sum(axis=0), ""),
    ],
)
def test_time_steps_are_not_taken_for_rows(folder, run, layer, options):
    save_graph(layer(mx.sym.var("x")))
    (folder / "ids.csv").write_text("1,2\n30,40\n")
    assert "its first axis is not the rows" in run(f"{ALL} {options}", fails=True)


def test_a_pair_model_names_no_item(folder, run):
    save_graph(mx.sym.var("user") * mx.sym.var("item"))
    (folder / "ids.csv").write_text("item,user,name\n2,3,a\n4,5,b\n")
    words = "predict m --input ids.csv --output"
    assert run(f"{words} top.csv --id-column name") == ["row,score,name", "0,6.0,a", "1,20.0,b"]
    run(f"{words} top.npy")
    assert np.load("top.npy").dtype.names == ("score",)
    assert_same(np.load("top.npy")["score"], np.float32([[6], [20]]))


def test_tsv_has_tabs(folder, run):
    run(TOP.replace("top.csv", "top.tsv"))
    expected = [line.replace(",", "\t") for line in top_lines(SCORES[IDS], 3)]
    assert (folder / "top.tsv").read_text().splitlines() == expected


def test_an_id_outside_its_table_after_arithmetic(folder, run):
    save_model("m", lookup(mx.sym.var("user") + 1))
    assert "from row 1: Embedding: id 1000" in run(f"{TOP} --batch-size 1", fails=True)
    assert run(f"{TOP} --clip-ids") == top_lines(SCORES[[8, 999, 1, 8]], 3)


def test_a_graph_with_a_fixed_batch_size(run):
    save_model("m", lookup(mx.sym.var("user")).reshape((3, -1)))
    assert run(f"{TOP} --batch-size 3") == top_lines(SCORES[IDS], 3)


def test_a_missing_parameter_is_named(run):
    mx.nd.save("m-0000.params", {"arg:users_weight": mx.nd.array(USER_ROWS)})
    assert "lacks the parameters items_weight" in run(TOP, fails=True)


def test_a_pipe_with_text_in_another_encoding(folder):
    words = "predict m --node items --input /dev/stdin --id-column name --top-k 1 --output -"
    printed = subprocess.check_output(command(words), input=b"user,name\n7,\xcf\xf0\n")
    assert printed.splitlines()[1] == top_lines(SCORES[[7]], 1)[1].encode() + b",\xcf\xf0"


def test_libsvm(folder, run):
    save_model("m", mx.sym.dot(mx.sym.var("data", stype="csr"), mx.sym.var("users_weight")))
    (folder / "rows.txt").write_text("1 7:2 999:1\n0 3:-1\n")
    assert run(TOP.replace("ids.csv", "rows.txt")) == top_lines(
        [2 * SCORES[7] + SCORES[999], -SCORES[3]], 3
    )


SAVED_AS = {
    "no header": b"7\n999\n0\n7",
    "mark and CRLF": b"\xef\xbb\xbfuser\r\n7\r\n999\r\n0\r\n7\r\n",
    "semicolons": b"name;User\na;7\nb;999\nc;0\nd;7\n",
    "tabs and spaces": b" USER \tage\n 7 \t1\n999\t2\n0\t3\n7\t4\n",
    "title and blank rows": b"Users to score, May\n\nuser\n7\n\n999\n0\n7\n\n,\n",
    "floats": b"user\n7.0\n999.0\n0.0\n7.000000000000000000e+00\n",
    "exponents": b"user\n7E+00\n9.99E+02\n0E+00\n7e0\n",
    "pandas": b",user\n0,7\n1,999\n2,0\n3,7\n",
    "names with a hash": b'name,user,note\n"#1 fan",7,\n"# 2",999,\n"a\nb",0,x\n# remark\nb,7,\n',
    "a row commented out": b"user,age\n7,1\n# 5,2\n999,3\n0,4\n7,5\n",
    "an invisible character in a name": "age,\u200buser\n1,7\n2,999\n3,0\n4,7\n".encode(),
    "a title with a numbered name": b"Export, user 2024\nuser\n7\n999\n0\n7\n",
    "another name": b"uid\n7\n999\n0\n7\n",
    "UTF-16": "user\n7\n999\n0\n7\n".encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(folder, run, form):
    (folder / "ids.csv").write_bytes(SAVED_AS[form])
    assert run(TOP) == top_lines(SCORES[IDS], 3)


def test_carried_text_stays_text(folder, run):
    names = {
        "=1+1": "'=1+1",
        "@cmd": "'@cmd",
        'a,"b"': 'a,"b"',
        "-5": "-5",
        "#7 é": "#7 é",
        "x;=1": "x;'=1",
        'x;"=1': "x;\"'=1",
        " a\xa0b, ": " a\xa0b, ",
    }
    with open("ids.csv", "w", newline="") as file:
        csv.writer(file).writerows([("name", "user"), *((name, 1) for name in names)])
    rows = list(csv.DictReader(run(f"{TOP} --id-column name")))
    assert [row["name"] for row in rows[::3]] == list(names.values())


FAULTS = [
    ("user\n7\n1000\n", "", "'ids.csv', line 3: user is '1000', but must be from 0 to 999"),
    ("user\n7\n\n1.5\n", "", "line 4: user is '1.5', but must be a whole number"),
    ("user\n1.000\n", "", "line 2: user is '1.000', whose mark could be a decimal one"),
    ("user\n1.2E+02\n", "", "written out in digits"),
    ("user\n7\n", "--exclude empty.csv", "'empty.csv' is empty"),
    ("a,b\n1,2\n", "", "has the columns a, b, but the inputs are user"),
    ("user\n1\n#N/A\n3\n", "", "line 3: user is '#N/A'"),
    ('user\n1\n""\n3\n', "", "line 3: user is ''"),
    ("uid,rating\n1,4\n", "--id-column uid", "has the columns uid, rating"),
    ("uid,rating\n1,\n", "", "has the columns uid, rating"),
    ("# rating,uid\n1,2\n", "", "has the columns rating, uid"),
    ("rating;uid\n-----\n1,2\n", "", "has the columns rating, uid"),
    ("5,1\n6,2\n", "", "the rows of 'ids.csv' do not suit"),
    ("user,score\n7,1\n", "--id-column score", "further column named 'score'"),
    ("user\n7\n", "--exclude=", "cannot read ''"),
    ('"user"\n"1" 2\n', "", "line 2: a quote is not closed, or text follows"),
    ("\u200b2\n17\n", "", r"line 1: field 1 is '\u200b2'"),
    ("name,user\na,1\n# as of May 3, 24\n", "", "line 3: '# as of May 3,24' could be a comment"),
    (",user\n0,7\n#1,5\n", "", "line 3: '#1,5' could be a comment"),
    ("name,user\n#bob,5\n", "", "line 2: '#bob,5' could be a comment"),
    ("user_1,user_01\n1,2\n", "", "line 1: two columns of user have the number 1"),
    ("user\n7\n", "--output top.xlsx", "cannot write 'top.xlsx' in the format .xlsx"),
    ("user\n7\n", "--output top.npy.GZ", "in the format .npy.gz; name a .csv, .tsv, .csv.gz"),
    ("user\n", "", "has no rows of data"),
    ("user\n7\n", "--exclude seen.csv", "'seen.csv', line 3: row is '1', but must be from 0 to 0"),
    ("user\n7\n", "--epoch 5", "m-0005.params': No such file"),
    ("user\n7\n", "--node item", "no output is named 'item'; there are items_output"),
    ("user\n7\n", "--columns 5:3001", "0:3000"),
    ("user\n7\n", "--budget lots", "lots"),
    ("user\n7\n", "--id-column name", "column"),
    ("user\n7\n", "--output ids.csv", "would replace 'ids.csv'"),
    ("user\n7\n", "--output /dev/full", "No space left on device"),
]


@pytest.mark.parametrize(("text", "options", "message"), FAULTS)
def test_an_error_names_its_cause_and_leaves_the_output(folder, run, text, options, message):
    for name, content in (
        ("ids.csv", text),
        ("seen.csv", "row,item\n0,1\n1,1\n"),
        ("empty.csv", ""),
        ("top.csv", "old"),
    ):
        (folder / name).write_text(content)
    files = sorted(os.listdir())
    assert message in run(f"{TOP} {options}", fails=True)
    assert ((folder / "top.csv").read_text(), sorted(os.listdir())) == ("old", files)


@host_only
@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_a_terminal_shows_progress_and_a_stop_leaves_the_output(folder, stop, status):
    save_model("m", item_rows=np.tile(ITEM_ROWS, (300, 1)))
    np.save("ids.npy", np.arange(400_000) % USERS)
    (folder / "top.csv").write_text("old")
    files = sorted(os.listdir())
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    words = ["env", "--default-signal=INT", *command(TOP.replace("ids.csv", "ids.npy"))]
    with subprocess.Popen(words, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"/400k" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(stop)
        with contextlib.suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert (process.returncode, b"Traceback" in shown) == (status, False)
    assert ((folder / "top.csv").read_text(), sorted(os.listdir())) == ("old", files)


def test_inspect(run):
    printed = " ".join(run("inspect m --batch-size 100000").split())
    assert "Inputs user ids below 1000 Outputs" in printed
    assert f"softmax_output (100000, {ITEMS}) float32 dense 1.118 GiB" in printed
    assert f"users_weight {USER_ROWS.shape} float32 dense 23.44 KiB" in printed
    assert printed.endswith("Unsupported operators none")


def test_inspect_shows_a_sparse_output(run):
    save_graph(mx.sym.cast_storage(mx.sym.var("x", shape=(0, 4)), stype="csr", name="out"))
    assert "out_output (1000, 4) float32 csr" in " ".join(run("inspect m").split())


def test_inspect_names_unsupported_operators(folder, run):
    graph = json.loads((folder / "m-symbol.json").read_text())
    graph["nodes"][-1]["op"] = "CTCLoss"
    (folder / "m-symbol.json").write_text(json.dumps(graph))
    assert "CTCLoss (node 'softmax')  needed" in run("inspect m")
    assert run(TOP) == top_lines(SCORES[IDS], 3)


def test_info_says_where_a_budget_came_from(folder, monkeypatch):
    monkeypatch.setenv("MXPOOL_CPU_BUDGET", "96MiB")
    monkeypatch.setenv("MXPOOL_NUM_THREADS", "3")
    printed = " ".join(mxpool("info", folder).stdout.split())
    assert "budget 96 MiB, from MXPOOL_CPU_BUDGET threads 3 vectors" in printed
    assert f"{CONTEXT}: " in printed


def test_misuse_has_no_traceback(folder):
    for words, status in (("predict m", 2), (f"{TOP} --top-k 0", 2), ("inspect nothing", 1)):
        result = mxpool(words, folder)
        assert (result.returncode, "Traceback" in result.stderr) == (status, False)
