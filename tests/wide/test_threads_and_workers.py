"""Threads, DDP and loader workers share lazy tensors."""

import concurrent.futures

import pytest
import torch

from frameworks import job
from mxpool.plugins.torch import is_lazy
from stock_support import (
    ROWS,
    assert_as_stock,
    is_stock,
    loss_of,
    operands,
)

pytestmark = pytest.mark.usefixtures("just_wide")


def in_threads(function, arguments):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        return list(threads.map(function, arguments))


def test_threads_train_side_by_side():
    def program(h, w, y):
        def gradients(scale):
            assert is_stock() or is_lazy(h @ w.T)
            return torch.autograd.grad(loss_of(h * scale, w, y), [h, w])

        return in_threads(gradients, [0.5, 1, 1.5, 2])

    assert_as_stock(program)


def test_threads_read_and_write_their_own_rows_of_one_tensor():
    def program(h, w, y):
        scores = (h @ w.T).detach()

        def work(row):
            scores[row, :50] = row
            return scores[row].sum()

        return in_threads(work, range(128)), scores[:, :50].sum(1)

    assert_as_stock(program, tolerance=1e-3)


def test_threads_store_one_tensor_once():
    hidden, weight, _ = operands()
    scores = (hidden @ weight.T).detach()
    arrays = in_threads(lambda view: view.numpy(), [scores.view(ROWS, -1) for _ in range(4)])
    scores[0, 0] = 100
    assert [array[0, 0] for array in arrays] == [100] * 4


def test_ddp_averages_the_gradients_of_two_processes(tmp_path):
    code = """
        import copy, torch, torch.distributed as dist, torch.nn.functional as F
        from torch.nn.parallel import DistributedDataParallel
        import torch._dynamo  # DDP would import it in each process
        torch.set_num_threads(1)
        torch.manual_seed(0)
        head, hidden = torch.nn.Linear(8, 16000), torch.randn(2, 256, 8)
        targets = torch.randint(16000, (2, 256))

        def train(rank):
            store = dist.FileStore("store", 2)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
            for options in ({}, {"find_unused_parameters": True}, {"static_graph": True}):
                model = DistributedDataParallel(own := copy.deepcopy(head), **options)
                for _ in range(2):
                    model.zero_grad()
                    logits = model(hidden[rank])
                    F.cross_entropy(logits, targets[rank]).backward()
                    assert plugins.torch.is_lazy(logits)
                    torch.testing.assert_close(own.weight.grad, expected)
            scores = torch.full((256, 1), rank + 1.0) @ torch.ones(1, 16000)
            assert plugins.torch.is_lazy(scores)
            dist.all_reduce(scores)
            assert (scores == 3).all()
            dist.destroy_process_group()

        with torch.no_grad():
            expected = sum(
                (head(rows).softmax(1) - F.one_hot(ids, 16000)).T @ rows / 512
                for rows, ids in zip(hidden.view(32, 16, 8), targets.view(32, 16))
            )
        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    """
    job(tmp_path, code, "--budget", "96MiB", GLOO_SOCKET_IFNAME="lo")


def test_loader_workers_make_read_and_return_lazy_tensors(tmp_path):
    code = """
        import torch
        from torch.utils.data import DataLoader, Dataset
        column, row = torch.arange(256.0)[:, None], torch.arange(16000.0)[None]
        inherited = column @ row
        inherited[0].sum()  # the engine's threads start before the fork

        class Samples(Dataset):
            def __init__(self, pick):
                self.pick = pick
            def __len__(self):
                return 2
            def __getitem__(self, index):
                scores = (column + index) @ row
                assert plugins.torch.is_lazy(scores)
                return self.pick(scores, index)

        def load(pick, **options):
            loader = DataLoader(Samples(pick), num_workers=1, timeout=20, **options)
            return [batch.flatten()[-1].item() for batch in loader]

        last = [255 * 15999, 256 * 15999]
        assert load(lambda scores, _: scores.amax(1)) == last
        assert load(lambda _, index: inherited[index + 1]) == [15999, 2 * 15999]
        assert load(lambda scores, _: scores[-1], batch_size=2) == last[1:]
        assert load(lambda scores, _: scores[-1], batch_size=None) == last
        assert load(lambda scores, _: scores, batch_size=None) == last
        assert load(lambda scores, _: scores) == last
    """
    job(tmp_path, code, "--budget", "96MiB")
