"""PyTorch's own kernels, modes and subclasses give their usual results beside lazy tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from stock_support import (
    CLASSES,
    ROWS,
    WIDTH,
    assert_as_stock,
    operands,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("just_wide")


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize("layer", ["attention", "its weights", "encoder", "padded encoder"])
def test_attention_layers_and_their_fast_paths(layer, mode):
    def program(*_):
        tokens, padding = torch.randn(1, 1100, WIDTH), torch.arange(1100)[None] >= 1090
        block = torch.nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True).eval()
        with mode():
            if "encoder" in layer:
                encoder = torch.nn.TransformerEncoder(block, 1).eval()
                return encoder(tokens, src_key_padding_mask=padding if "padded" in layer else None)
            result, weights = block.self_attn(tokens, tokens, tokens, need_weights="its" in layer)
            return result, weights if weights is None else weights[0, 3].clone()

    assert_as_stock(program)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("kernel", ["MATH", "FLASH_ATTENTION"])
@pytest.mark.parametrize("mask", ["none", "causal", "lazy"])
def test_scaled_dot_product_attention(mask, kernel, mode):
    def program(h, w, y):
        queries, keys = h[None, None], w[None, None]
        attention = torch.nn.attention
        with mode(), attention.sdpa_kernel(getattr(attention.SDPBackend, kernel)):
            bias = (h @ w.T).detach() / 4 if mask == "lazy" else None
            result = F.scaled_dot_product_attention(
                queries, keys, keys, bias, is_causal=mask == "causal"
            )
        return result, result.requires_grad and with_gradients(result.mean(), h, w)

    assert_as_stock(program)


# Their kernels call operators that could give them a lazy tensor.
KERNELS = {
    "feed-forward": lambda h, w: torch.nn.TransformerEncoderLayer(
        WIDTH, 2, CLASSES, batch_first=True
    ).eval()(h[None]),
    "GRU": lambda h, w: torch.nn.GRU(WIDTH, 32)(w.repeat(3, 1).view(3, CLASSES, WIDTH))[1],
    "bilinear": lambda h, w: F.bilinear(h, h, w[:, None].expand(-1, WIDTH, -1)[:600]),
    "embedding_bag": lambda h, w: F.embedding_bag(torch.arange(ROWS)[:, None] % WIDTH, w.T),
    "addr": lambda h, w: torch.addr(w[:, 1], h[:, 0], w[:, 0]),
    "cov": lambda h, w: torch.cov(w[:1500]),
    "kron": lambda h, w: torch.kron(h[:, :1], w[:, :1].T),
    "isin": lambda h, w: torch.isin(torch.arange(300_000), torch.arange(32)).float()[None],
    "cdist": lambda h, w: torch.cdist(h, w, p=1),
    "solve": lambda h, w: torch.linalg.lstsq(h[:WIDTH].T @ h[:WIDTH] + torch.eye(WIDTH), w.T)[0],
    "repeat_interleave": lambda h, w: w.T.repeat_interleave(torch.full((WIDTH,), 32), 0),
    "quantile": lambda h, w: torch.quantile(w[:, :1], torch.linspace(0, 1, ROWS), 1),
    "sparse": lambda h, w: torch.sparse.mm(h.relu().to_sparse(), w.T),
    "sparse lookup": lambda h, w: (
        w.T.to_sparse(1).index_select(0, torch.arange(ROWS) % 8).to_dense()
    ),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
@pytest.mark.parametrize("kernel", KERNELS)
def test_kernels_with_wide_tensors_of_their_own(kernel, mode):
    def program(h, w, y):
        with mode():
            return KERNELS[kernel](h.detach(), w.detach()).amax(-1)

    assert_as_stock(program)


@pytest.mark.parametrize("is_made_before", [False, True])
def test_flops_are_counted_as_usual(is_made_before):
    hidden, weight, targets = operands()
    scores = hidden @ weight.T if is_made_before else None
    with FlopCounterMode(display=False) as counter:
        F.cross_entropy(hidden @ weight.T if scores is None else scores, targets).backward()
    assert counter.get_total_flops() == (3 - is_made_before) * 2 * ROWS * WIDTH * CLASSES


class Marked(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda each: each.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, op(*args, **kwargs))


@pytest.mark.parametrize("kind", [Marked, Wrapper])
@pytest.mark.parametrize("place", ["factor", "left", "right", "with a part"])
def test_another_subclass_as_an_operand_keeps_its_type(kind, place):
    def program(h, w, y):
        h, w = h.detach(), w.detach()
        result = {
            "factor": lambda: kind(h) @ w.T,
            "left": lambda: kind(w[:, 0]) + h @ w.T,
            "right": lambda: h @ w.T + kind(w[:, 0]),
            "with a part": lambda: (h @ w.T)[:2] + kind(w[:, 0]),
        }[place]().amax(1)
        assert type(result) is kind
        return result.inner if kind is Wrapper else result.as_subclass(torch.Tensor)

    assert_as_stock(program)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_operands():
    def program(h, w, y):
        sparse, h, w = torch.eye(ROWS).to_sparse(), h.detach(), w.detach()
        return (sparse @ (h @ w.T)).amax(1), (h.relu().to_sparse() @ w.T).amax(1)

    assert_as_stock(program)


def test_ctrl_c_at_the_gate_is_raised_and_leaves_no_mode(budget, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    def multiply():
        torch.ones(2048, 4) @ torch.ones(4, 2048)
        for _ in range(1000):
            pass

    budget("64MiB")
    monkeypatch.setattr("mxpool._adapters.torch_gate.may_bear_here", interrupted)
    with pytest.raises(KeyboardInterrupt):
        multiply()
    assert torch._C._len_torch_dispatch_stack() == 0
