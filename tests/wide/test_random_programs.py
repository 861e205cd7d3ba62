"""Seeded programs of views, writes and arithmetic, beside the same program run eagerly."""

import os
import random
from unittest import mock

import pytest
import torch

from lazy_support import as_plain, eagerly, is_lazy, wide_from
from mxpool._wide import cells, indexing

SEEDS = 3000 if os.environ.get("MXPOOL_TEST_ALL") else 200


class Program:
    """Its values are small whole numbers in float64 or float32, so that ties fall alike."""

    def __init__(self, seed):
        self.choose = choose = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = choose.choice([torch.float32, torch.float64])
        rows, columns = choose.choice([6, 8, 12]), choose.choice([6, 12, 20])
        self.leaves = [self.plain(rows, 3), self.plain(columns, 3)]
        self.is_recorded = choose.random() < 0.5
        for each in self.leaves:
            each.requires_grad_(self.is_recorded)
        a, b = self.leaves
        self.tensors = [a @ b.T, a[:, :1] - b[:, 0]]
        self.reads, self.arrays = [], []

    def plain(self, *shape):
        return torch.randint(-3, 4, shape, generator=self.generator).to(self.dtype)

    def ids(self, length, *shape):
        return torch.randint(length, shape, generator=self.generator)

    def like(self, x):
        """Another tensor that broadcasts to x."""
        same = [each for each in self.tensors if each.shape == x.shape]
        if same and self.choose.random() < 0.5:
            return self.choose.choice(same) * 1
        return self.plain(*(self.choose.choice([1, length]) for length in x.shape))

    def view(self, x, axis):
        choose, length = self.choose, x.shape[axis]
        start = choose.randrange(length)
        part = slice(start, choose.randint(start + 1, length), choose.choice([1, 1, 2, 3]))
        factor = choose.choice([n for n in range(1, length + 1) if length % n == 0])
        return [
            lambda: x[(slice(None),) * axis + (part,)],
            lambda: x.select(axis, start),
            lambda: x.transpose(axis, -1),
            lambda: x.unflatten(axis, (factor, -1)),
            lambda: x.flatten(axis),
            lambda: x.unsqueeze(axis),
            lambda: x.unsqueeze(0).expand(2, *x.shape) * 1,
            lambda: x.diagonal(start % 2) if x.dim() > 1 else x,
            lambda: x.unfold(axis, min(length, 3), 2) * 1,
            lambda: x.split(factor, axis)[-1] * 1,
            lambda: x.contiguous(),
        ]

    def compute(self, x, axis):
        length = x.shape[axis]
        mask = self.like(x) > 0
        index = self.ids(length, *[2 if a == axis else n for a, n in enumerate(x.shape)])
        return [
            lambda: x + self.like(x),
            lambda: (x * self.like(x)).clamp(-9, 9),
            lambda: x.remainder(4),
            lambda: torch.where(mask, x, 2),
            lambda: x.masked_fill(x > 1, -2),
            lambda: x.sum(axis, keepdim=True) - x,
            lambda: x.amax(axis),
            lambda: x.max(axis).values,
            lambda: x.cumsum(axis),
            lambda: x.flip(axis),
            lambda: x.sort(dim=axis, descending=length % 2 == 0, stable=True).values,
            lambda: torch.cat([x, x * 2], axis),
            lambda: x.index_select(axis, self.ids(length, 5)),
            lambda: x[(slice(None),) * axis + (self.ids(length, 2, 2),)],
            lambda: x[tuple(self.ids(n, 7) for n in x.shape)],
            lambda: x[x >= x.min()][:9],
            lambda: x.gather(axis, index),
            lambda: x.scatter_add(axis, index, self.plain(*index.shape)),
            lambda: x @ self.plain(x.shape[-1], 4),
        ]

    def write(self, x, axis):
        length = x.shape[axis]
        ids = torch.randperm(length, generator=self.generator)[: self.choose.randint(1, length)]
        shape = [len(ids) if a == axis else n for a, n in enumerate(x.shape)]
        before = (slice(None),) * axis
        return [
            lambda: x.fill_(3),
            lambda: x.copy_(self.like(x)),
            lambda: x.add_(self.like(x)),
            lambda: x.mul_(-1),
            lambda: x.masked_fill_(self.like(x) > 0, 1),
            lambda: x.__setitem__(x > 2, 0),
            lambda: x.__setitem__((*before, ids), self.plain(*shape)),
            lambda: x.__setitem__(tuple(self.ids(n, 3) for n in x.shape), -1),
            lambda: x.index_add_(axis, ids // 2, self.plain(*shape)),
            lambda: x.index_fill_(axis, ids, 2),
            lambda: x.scatter_(axis, self.ids(length, *shape), 1),
        ]

    def read(self, x, axis):
        keep = self.reads.append
        return [
            lambda: keep(x.tolist()),
            lambda: keep(x.argmin(axis).tolist()),
            lambda: keep(x.argmax().item()),
            lambda: keep(x.topk(min(2, x.shape[axis]), axis).values.tolist()),
            lambda: keep(x.argsort(dim=axis, stable=True).narrow(axis, 0, 1).tolist()),
            lambda: keep((x > 0).nonzero().tolist()),
            lambda: keep(x.softmax(axis).detach().contiguous() + 0),
            lambda: keep(x.logsumexp(axis).detach() + 0),
        ]

    def outside(self, x, axis):
        """Autograd would not see these writes."""
        if self.is_recorded:
            return self.view(x, axis)
        return [
            lambda: self.arrays.append(x.numpy()),
            lambda: [each.fill(len(self.reads) % 3) for each in self.arrays[-1:]] and None,
            lambda: self.reads.append([each.tolist() for each in self.arrays]),
            lambda: self.leaves[0].mul_(-1).data.add_(1).numpy().fill(1),
            lambda: torch.add(x * 1, 1, out=x),
        ]

    def run(self):
        kinds = [self.view] * 3 + [self.compute] * 2 + [self.write] * 2 + [self.read, self.outside]
        for _ in range(14):
            x = self.choose.choice(self.tensors[-4:] + self.tensors[:1])
            steps = self.choose.choice(kinds)(x, self.choose.randrange(x.dim()))
            made = self.choose.choice(steps)()
            if torch.is_tensor(made) and 0 < made.dim() < 6 and 0 < made.numel() < 3000:
                self.tensors.append(made)
        if self.is_recorded:
            try:
                sum((each * self.plain(*each.shape)).sum() for each in self.tensors[-3:]).backward()
                self.reads.append([each.grad for each in self.leaves])
            except RuntimeError as error:
                assert "modified by an inplace operation" in str(error)  # noqa: PT017
        strides = [
            [s for n, s in zip(x.shape, x.stride(), strict=True) if n > 1] for x in self.tensors
        ]
        return self.reads, strides, [as_plain(each).detach() for each in self.tensors]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_gives_what_it_gives_eagerly(seed):
    with eagerly():
        expected = Program(seed).run()
    few = [0, 4, cells.FEW][seed % 3]
    with (
        wide_from([0, 40, 130][seed // 3 % 3]),
        mock.patch.object(cells, "FEW", few),
        mock.patch.object(indexing, "FEW", few),
    ):
        program = Program(seed)
        assert all(map(is_lazy, program.tensors))
        torch.testing.assert_close(program.run(), expected, rtol=1e-5, atol=1e-5)
