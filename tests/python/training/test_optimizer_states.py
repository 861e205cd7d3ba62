import pickle

import numpy as np
import pytest

import mxpool as mx
from mxpool import nd
from mxpool.optimizer import create, get_updater
from optimizer_cases import OPTIMIZERS, make_optimizer
from support import TESTS, MiB, array, assert_same, assert_same_bits, normal, spare_budget

SAMPLE = TESTS / "format_1.states"


def train(updater, weights, steps):
    for _ in range(steps):
        ids = nd.array(np.unique(nd.random.randint(0, 50, 5).asnumpy()))
        table = nd.sparse.retain(nd.random.randn(50, 4).tostype("row_sparse"), ids)
        updater([0, "bias"], [table, nd.random.randn(4)], weights)


@pytest.mark.parametrize("key", OPTIMIZERS)
@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_run_resumes_to_the_same_bits(tmp_path, key, as_bytes):
    first, second = (get_updater(make_optimizer(mx, f"{key} - - factor")) for _ in range(2))
    weights = [nd.sparse.zeros("row_sparse", (50, 4)), nd.ones(4)]
    mx.random.seed(1)
    train(first, weights, 5)
    first.save(tmp_path / "states")
    saved, copies = first.get_states(), [weight.copy() for weight in weights]
    assert saved == (tmp_path / "states").read_bytes()
    train(first, weights, 5)
    # The second has gone further, so its scheduler must also go back.
    train(second, [weight.copy() for weight in weights], 12)
    second.set_states(saved) if as_bytes else second.load(tmp_path / "states")
    train(second, copies, 5)
    for pair in zip(copies, weights, strict=True):
        assert_same_bits(*pair)
    assert second.get_states() == first.get_states()


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_large_states_are_never_held_twice(ctx, tmp_path, stype, as_bytes):
    weight, path = array(normal(0, 4096, 1024)).tostype(stype), tmp_path / "states"
    updater, grad = get_updater(create("adagrad")), array(normal(1, 4096, 1024)).tostype(stype)
    updater(0, grad, weight)
    with spare_budget(8 * MiB):
        updater.save(path)
        updater.set_states(path.read_bytes()) if as_bytes else updater.load(path)
        updater.save(path)  # over the file that holds them
        copied = mx.storage.stats(ctx).bytes_copied_on_write
        updater(0, grad, weight)
        assert mx.storage.stats(ctx).bytes_copied_on_write == copied
    np.testing.assert_allclose(updater.states[0].asnumpy(), 2 * normal(1, 4096, 1024) ** 2, 1e-6)


def test_the_first_format_still_opens():
    updater = get_updater(create("adam"))
    updater.load(SAMPLE)
    assert (updater.optimizer.num_update, updater.optimizer.lr) == (2, 0.25)
    assert updater.optimizer._index_update_count == {0: 2, "table": 1}
    assert mx._core.random_state() == (7, 1)
    assert_same(updater.states[0][0], np.float32([0.75, 1.5]))
    mean, variance = updater.states["table"]
    assert (mean.stype, mean.shape) == ("row_sparse", (10**9, 1))
    assert_same(variance.indices, np.int64([123_456_789]))
    assert_same(variance.data, np.float32([[8]]))


def test_settings_are_restored_only_if_they_were_dumped():
    tuned = get_updater(create("sgd", learning_rate=0.5))
    tuned.optimizer.set_lr_mult({3: 2})
    for dumps, expected in [(False, (0.01, {})), (True, (0.5, {3: 2}))]:
        updater = get_updater(create("sgd"))
        updater.set_states(tuned.get_states(dumps))
        assert (updater.optimizer.lr, updater.optimizer.lr_mult) == expected


def test_users_states_keep_their_structure():
    updater = get_updater(mx.optimizer.Optimizer())
    updater.states = {np.int64(1): [None, (np.float32(2), "text"), {"array": 3}]}
    updater.set_states(updater.get_states())
    assert updater.states == {1: [None, (2, "text"), {"array": 3}]}
    updater.states = {0: {1}}
    with pytest.raises(mx.MXNetError, match="holds a set cannot be saved"):
        updater.get_states()


def test_other_files_are_refused_and_change_nothing(tmp_path):
    nd.save(tmp_path / "weights", {"w": nd.ones(2)})
    good, updater = SAMPLE.read_bytes(), get_updater(create("adam"))
    before = updater.get_states(True)
    for contents, message in [
        (pickle.dumps({0: None}), "pickle, as MXNet's"),
        ((tmp_path / "weights").read_bytes(), "not an optimiser's states"),
        (good.replace(b'"format": 1', b'"format": 2'), "format 2.*later mxpool"),
        (good.replace(b'"array": "0"', b'"array": "9"'), "damaged"),
        (good.replace(b'"Adam"', b'"Ftrl"'), "states of Ftrl, but the optimiser is Adam"),
        (good[:100], "bad.states"),
        (b"", "bad.states"),
    ]:
        (tmp_path / "bad.states").write_bytes(contents)
        with pytest.raises(mx.MXNetError, match=message):
            updater.load(tmp_path / "bad.states")
    with pytest.raises(mx.MXNetError, match="absent"):
        updater.load(tmp_path / "absent")
    with pytest.raises(mx.MXNetError, match="takes bytes"):
        updater.set_states("path")
    assert updater.get_states(True) == before
