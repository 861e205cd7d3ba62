"""torch.func, TorchScript and torch.compile give their usual results beside lazy tensors."""

import shutil

import pytest
import torch
import torch.nn.functional as F

from stock_support import (
    CLASSES,
    ROWS,
    assert_as_stock,
    is_stock,
    loss_of,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("just_wide")


def forward_mode(h, w, y):
    dual = torch.autograd.forward_ad
    with dual.dual_level():
        scores = dual.make_dual(h.detach(), torch.ones_like(h)) @ w.detach().T
        return tuple(dual.unpack_dual(scores.tanh().mean(1)))


def batched_gradients(h, w, y):
    sums = (h @ w.T).logsumexp(1)
    return torch.autograd.grad(sums, h, torch.eye(2, ROWS), is_grads_batched=True)


def closing_over(scores, transform):
    return transform(lambda scale: (scores * scale).tanh().mean())


TRANSFORMS = {
    "grad": lambda h, w, y: torch.func.grad(loss_of, (0, 1))(h, w, y),
    "grad of a lazy argument": lambda h, w, y: torch.func.grad(F.cross_entropy)(h @ w.T, y)[3] + 0,
    "grad with a lazy constant": lambda h, w, y: closing_over(h @ w.T, torch.func.grad)(h[0, 0]),
    "vmap": lambda h, w, y: torch.vmap(lambda row: (w @ row).logsumexp(0))(h),
    "vmap over a lazy argument": lambda h, w, y: torch.vmap(lambda row: row.amax())(h @ w.T),
    "vmap with a lazy constant": lambda h, w, y: closing_over(h @ w.T, torch.vmap)(h[0, :1]),
    "vjp": lambda h, w, y: torch.func.vjp(lambda a: loss_of(a, w, y), h)[1](torch.tensor(1.0)),
    "jvp": lambda h, w, y: torch.func.jvp(lambda a: (a @ w.T).amax(1), (h,), (h,)),
    "functionalize": lambda h, w, y: torch.func.functionalize(lambda s: s.amax(1))(h @ w.T),
    "forward mode": forward_mode,
    "batched gradients": batched_gradients,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_function_transforms(transform):
    assert_as_stock(TRANSFORMS[transform])


def capped_loss(scores, targets):
    return F.cross_entropy(30 * torch.tanh(scores / 30), targets)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("is_given_scores", [False, True])
@pytest.mark.parametrize("how", ["trace", "script"])
def test_torchscript(how, is_given_scores):
    def program(h, w, y):
        def arguments(hidden):
            return (hidden @ w.T, y) if is_given_scores else (hidden, w, y)

        function = capped_loss if is_given_scores else loss_of
        if how == "trace":
            function = torch.jit.trace(function, arguments(h.detach() + 1), check_trace=False)
        else:
            function = torch.jit.script(function)
        # The executor optimises a graph after its first runs.
        return [torch.autograd.grad(function(*arguments(h)), [h, w]) for _ in range(3)]

    assert_as_stock(program)


def broken_loss(hidden, weight, targets):
    scores = hidden @ weight.T
    torch._dynamo.graph_break()
    return capped_loss(scores, targets)


@torch.compiler.disable
def uncompiled_product(hidden, weight):
    return hidden @ weight.T


def zero_a_column(scores):
    scores[:, 0] = 0


def written_by_compiled_code(compiled, h, w, y):
    scores = h @ w.T
    compiled(zero_a_column)(scores)
    return capped_loss(scores, y)


COMPILED = {
    "inside": lambda c, h, w, y: c(loss_of)(h, w, y),
    "argument": lambda c, h, w, y: c(capped_loss)(h @ w.T, y),
    "small argument": lambda c, h, w, y: c(capped_loss)((h @ w.T)[:4], y[:4]),
    "result": lambda c, h, w, y: capped_loss(c(lambda a, b: a @ b.T)(h, w), y),
    "graph break": lambda c, h, w, y: c(broken_loss)(h, w, y),
    "made at a break": lambda c, h, w, y: c(lambda: capped_loss(uncompiled_product(h, w), y))(),
    "written": written_by_compiled_code,
}


@pytest.mark.filterwarnings("ignore:.*not a leaf Tensor", "ignore::DeprecationWarning")
@pytest.mark.parametrize("place", COMPILED)
def test_compile(place):
    def program(h, w, y):
        # Compiling only once saves time, and uncompiled code is as good a reference.
        compiled = (lambda f: f) if is_stock() else lambda f: torch.compile(f, backend="aot_eager")
        return with_gradients(COMPILED[place](compiled, h, w, y), h, w)

    torch.compiler.reset()
    assert_as_stock(program)


@pytest.mark.skipif(not shutil.which("g++"), reason="the default backend needs a compiler")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_kernel_of_the_default_backend_reads_and_writes_a_lazy_tensor(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    from torch._inductor import config

    column, row = torch.arange(ROWS * 1.0)[:, None], torch.arange(CLASSES * 1.0)[None]
    double = torch.compile(lambda scores: scores.mul_(2).amax(1))
    # Each of these would start more compilers.
    quick = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}
    with config.patch(quick):
        for scores in (column @ row, torch.from_numpy(column.numpy() @ row.numpy()), column @ row):
            assert double(scores).tolist() == [2 * (CLASSES - 1) * each for each in range(ROWS)]
            assert scores[3, 5] == 30
