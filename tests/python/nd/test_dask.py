"""On a real cluster of two processes, on loopback."""

import functools
import logging
import os
import signal
import subprocess
import time

import numpy as np
import pytest

import mxpool as mx
from command_line import SCORES, USERS, command, mxpool, save_model, top_lines
from support import WIDTH, MiB, assert_same, host_only, ramp_params

distributed = pytest.importorskip("distributed")
pytestmark = [host_only, pytest.mark.filterwarnings("default")]
BUDGET = 16 * MiB


@pytest.fixture(autouse=True)
def ctx():
    """No check for leaks here: the scheduler runs in this process, and keeps its graphs."""


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options |= {
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "env": {"MXPOOL_CPU_BUDGET": str(BUDGET)},
    }
    with (
        # Or the cluster gives up a worker that is dead again 15 seconds after an earlier death.
        pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client
    # Dask's caches hold the closed scheduler, and later tests would see its graphs' arrays.
    for each in vars(distributed.core).values():
        if isinstance(each, type(functools.cache(len))):
            each.cache_clear()


def test_workers_compute_blocks_inside_their_own_budgets(client, tmp_path):
    mx.nd.save(tmp_path / "items", ramp_params()["items_weight"])
    users = mx.nd.array(np.c_[np.ones(1000), np.arange(1000)])
    scores = mx.nd.dot(users, mx.nd.load(tmp_path / "items")[0], transpose_b=True).to_dask()
    assert (scores.shape, scores.dtype) == ((1000, WIDTH), np.float32)
    assert_same(scores[1, :10].compute(), np.arange(1, 11, dtype=np.float32))
    assert_same(scores[990:].max(axis=1).compute(), np.arange(990, 1000, dtype=np.float32) + 1023)
    stats = client.run(mx.storage.stats).values()
    assert [each.budget for each in stats] == [BUDGET] * 2
    assert 0 < max(each.peak_committed for each in stats) <= BUDGET


def test_dask_indexes_as_numpy_does(client):
    blocks = mx.nd.array(SCORES[:50]).to_dask((7, 900))
    for key in [np.s_[3, 4], np.s_[::-3, 5:5], np.s_[None, 40:, ::700], np.s_[[4, 30, 2], -1]]:
        assert_same(blocks[key].compute(), SCORES[:50][key])


@pytest.mark.parametrize(
    "options", ["--node items --top-k 40 --exclude seen.csv", "--top-k 5", "--columns 5:12"]
)
def test_split_users_and_items_give_the_same_file(client, tmp_path, options):
    save_model(tmp_path / "m")
    np.save(tmp_path / "ids.npy", np.arange(100))
    (tmp_path / "seen.csv").write_text(
        "row,item\n" + "".join(f"{row},{SCORES[row].argmax()}\n" for row in range(100))
    )
    words = f"predict m --input ids.npy --output - {options}"
    split = mxpool(
        f"{words} --scheduler {client.scheduler.address} --batch-size 30 --item-shards 3", tmp_path
    )
    assert (split.returncode, split.stderr) == (0, "")
    assert split.stdout == mxpool(words, tmp_path).stdout


def test_workers_of_its_own(tmp_path):
    save_model(tmp_path / "m")
    np.save(tmp_path / "ids.npy", np.arange(100))
    result = mxpool(
        "predict m --node items --input ids.npy --output - --workers 2 --batch-size 9", tmp_path
    )
    assert (result.stdout.splitlines(), result.stderr) == (top_lines(SCORES[:100], 10), "")


@pytest.mark.parametrize(("shards", "killed"), [(1, 1), (2, 2)])
def test_workers_killed_midway_change_nothing(client, tmp_path, shards, killed):
    save_model(tmp_path / "m")
    users = np.arange(3000) % USERS
    np.save(tmp_path / "ids.npy", users)
    words = "predict m --node items --input ids.npy --output - --batch-size 50"
    words += f" --scheduler {client.scheduler.address} --item-shards {shards}"
    victims = sorted(client.run(os.getpid).values())[:killed]
    with subprocess.Popen(
        command(words), cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as process:
        # The pipe holds less than the rest, so the job cannot have ended.
        start = "".join(process.stdout.readline() for _ in range(1000))
        for victim in victims:
            os.kill(victim, signal.SIGKILL)
        time.sleep(0.1)
        assert process.poll() is None
        lines = (start + process.stdout.read()).splitlines()
    assert (process.returncode, lines) == (0, top_lines(SCORES[users], 10))
    client.wait_for_workers(2, timeout=60)
    assert set(victims).isdisjoint(client.run(os.getpid).values())
