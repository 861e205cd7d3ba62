"""The rest of PyTorch gives its usual results beside lazy tensors, and plain programs finish."""

import concurrent.futures
import gc
import json
import re
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import mxpool as mx
from frameworks import job
from lazy_support import eagerly, peak_during
from mxpool.plugins.torch import is_lazy

MiB = 1 << 20
ROWS, WIDTH, CLASSES = 256, 8, 9000
SCORES = ROWS * CLASSES * 4  # bytes, which is just wide


@pytest.fixture(autouse=True)
def _small_budget(budget):
    if mx.storage.stats(mx.cpu()).in_use > 12 * MiB:
        gc.collect()  # the traceback of an error holds its tensors
    budget(64 * MiB)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, OpenMP's waiting takes most of the time
    yield
    torch.set_num_threads(threads)


def operands():
    hidden = torch.randn(ROWS, WIDTH, requires_grad=True)
    weight = torch.randn(CLASSES, WIDTH, requires_grad=True)
    return hidden, weight, torch.randint(CLASSES, (ROWS,))


def loss_of(hidden, weight, targets):
    return F.cross_entropy(hidden @ weight.T, targets)


def with_gradients(loss, *leaves):
    loss.backward()
    return loss, [each.grad for each in leaves]


def is_stock():
    return mx.storage.stats(mx.cpu()).budget > 64 * MiB


def assert_as_stock(program, in_tiles=False, tolerance=1e-4):
    """The program takes the operands, and gives small tensors."""

    def run():
        torch.manual_seed(0)
        return tree_map_only(torch.Tensor, torch.Tensor.detach, program(*operands()))

    with eagerly():
        expected = run()
    found, peak = peak_during(run)
    assert_close(found, expected, rtol=tolerance, atol=tolerance / 10)
    assert not in_tiles or peak < SCORES


def test_the_operands_give_a_lazy_product():
    hidden, weight, _ = operands()
    assert is_lazy(hidden @ weight.T)
    assert_as_stock(lambda h, w, y: with_gradients(loss_of(h, w, y), h, w), in_tiles=True)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("place", ["inside", "result", "argument", "dropout"])
def test_activation_checkpointing(place, use_reentrant):
    def kept(function, *arguments):
        return checkpoint(function, *arguments, use_reentrant=use_reentrant)

    def program(h, w, y):
        loss = {
            "inside": lambda: kept(loss_of, h, w, y),
            "result": lambda: F.cross_entropy(kept(lambda a, b: (a @ b.T).tanh(), h, w), y),
            "argument": lambda: kept(F.cross_entropy, h @ w.T, y),
            "dropout": lambda: kept(lambda a, b: F.cross_entropy(F.dropout(a @ b.T), y), h, w),
        }[place]()
        return with_gradients(loss, h, w)

    assert_as_stock(program, in_tiles=place != "dropout")


def test_selective_checkpointing():
    def contexts():
        return torch.utils.checkpoint.create_selective_checkpoint_contexts(
            [torch.ops.aten.mm.default]
        )

    def program(h, w, y):
        loss = checkpoint(loss_of, h, w, y, use_reentrant=False, context_fn=contexts)
        return with_gradients(loss, h, w)

    assert_as_stock(program)


def gradient_penalty(h, w, y):
    (gradient,) = torch.autograd.grad(loss_of(h, w, y), h, create_graph=True)
    return with_gradients(gradient.square().sum(), h, w)


def gradient_of_the_scores(h, w, y):
    scores = h @ w.T
    of_scores, of_hidden = torch.autograd.grad(F.cross_entropy(scores, y), [scores, h])
    return of_scores[3], of_scores.stride(), of_hidden


def lazy_gradient_given(h, w, y):
    return torch.autograd.grad(h @ w.T, [h, w], (h @ w.T).detach().sigmoid() / CLASSES)


def lazy_leaf(h, w, y):
    scores = (h @ w.T).detach().requires_grad_()
    for _ in range(2):
        F.cross_entropy(scores, y).backward()
    return scores.grad[5], scores.grad.stride()


def tensor_hooks(h, w, y):
    scores, seen = h @ w.T, []
    scores.register_hook(lambda gradient: seen.append(gradient.abs().amax(1)))
    scores.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
    return with_gradients(F.cross_entropy(scores, y), h, w), seen


def module_hooks(h, w, y):
    head, seen = torch.nn.Linear(WIDTH, CLASSES), []
    head.register_forward_hook(lambda module, inputs, scores: scores / 2)
    head.register_full_backward_hook(lambda module, _, sent: seen.append(sent[0].sum(0)))
    return with_gradients(F.cross_entropy(head(h), y), h, head.weight, head.bias), seen


def saved_tensor_hooks(h, w, y):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda packed: packed):
        loss = loss_of(h, w, y)
    return with_gradients(loss, h, w)


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden, weight):
        scores = hidden @ weight.T
        context.save_for_backward(hidden, weight, scores)
        return scores.square()

    @staticmethod
    def backward(context, sent):
        hidden, weight, scores = context.saved_tensors
        return (2 * sent * scores) @ weight, (2 * sent * scores).T @ hidden


def own_function(h, w, y):
    return with_gradients(Squared.apply(h, w).mean(), h, w)


def anomaly_mode(h, w, y):
    with torch.autograd.set_detect_anomaly(True):
        return with_gradients(loss_of(h, w, y), h, w)


def inference(h, w, y):
    with torch.inference_mode():
        scores = F.linear(h, w, w[:, 0])
        scores[:, 0] = 9
        found = scores.softmax(1).topk(3).values, F.cross_entropy(scores, y)
    return found, scores.is_inference(), scores[3].is_inference(), scores[3] + 1


def made_before_inference(h, w, y):
    scores = h @ w.T
    with torch.inference_mode():
        row = scores[3]
        found = scores.logsumexp(1), row + 1, row.is_inference()
    return found, with_gradients(F.cross_entropy(scores, y), h, w)


def profiled(h, w, y):
    with torch.autograd.profiler.profile(record_shapes=True):
        return with_gradients(loss_of(h, w, y), h, w)


def default_device(h, w, y):
    with torch.device("cpu"):  # a function mode
        return with_gradients(loss_of(h, w, y), h, w)


@pytest.mark.parametrize(
    "program",
    [
        gradient_penalty,
        gradient_of_the_scores,
        lazy_gradient_given,
        lazy_leaf,
        tensor_hooks,
        module_hooks,
        saved_tensor_hooks,
        own_function,
        anomaly_mode,
        inference,
        made_before_inference,
        profiled,
        default_device,
    ],
)
def test_autograd_and_its_modes_run_in_tiles(program):
    assert_as_stock(program, in_tiles=True)


def test_a_retained_gradient_stays_lazy_over_two_passes():
    def program(h, w, y):
        scores = h @ w.T
        scores.retain_grad()
        F.cross_entropy(scores, y).backward(retain_graph=True)
        scores[:, 3].mean().backward()
        assert is_stock() or is_lazy(scores.grad)
        return scores.grad[5], h.grad, w.grad

    assert_as_stock(program)


def test_a_write_to_a_saved_lazy_tensor_has_pytorchs_error():
    hidden, weight, _ = operands()
    shares = (hidden @ weight.T).softmax(1)
    with torch.no_grad():
        shares[3] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        shares.sum().backward()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    def program(h, w, y):
        with torch.autocast("cpu", dtype):
            scores = F.linear(h, w)
            loss = F.cross_entropy(scores, y, reduction="sum")
        return scores[3], with_gradients(loss, h, w)

    mx.plugins.torch.install(budget=32 * MiB)
    with torch.autocast("cpu", dtype):
        assert is_lazy(F.linear(*operands()[:2]))
    assert_as_stock(program, in_tiles=True, tolerance=32 * torch.finfo(dtype).eps)


def test_a_tensor_is_not_cast_because_it_is_read_under_autocast():
    def program(h, w, y):
        scores = h @ w.T
        with torch.autocast("cpu"):
            return scores[3].clone(), scores.amax(1)

    assert_as_stock(program, in_tiles=True)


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


NOT_WIDE = {
    "an eighth of the budget": lambda r: r(256, 8) @ r(8, 8192),
    "twice the inputs": lambda r: r(2, 1) * r(1_100_000),
    "a square product": lambda r: r(40_000, 64) @ r(64, 64),
    "a bias": lambda r: F.linear(r(40_000, 64), r(64, 64), r(64)),
    "a lookup": lambda r: F.embedding(torch.arange(40_000), r(40_000, 64)),
    "indexing": lambda r: r(30_000, 64)[torch.arange(40_000) % 30_000],
    "a sum of equals": lambda r: r(1500, 1500).T + r(1500, 1500),
    "a row added": lambda r: r(1500, 1500) + r(1500),
    "half precision": lambda r: r(2100, 1).half() * r(1500).half(),
    "a mask": lambda r: r(2100, 1) > r(2100),
    "distances": lambda r: torch.cdist(r(256, 8), r(8000, 8)),
    "zeros": lambda r: torch.zeros(2000, 2000),
    "an expansion": lambda r: r(2000).expand(2000, 2000),
    "a convolution": lambda r: F.conv1d(r(1, 1, 9000), r(256, 1, 3)),
}


@pytest.mark.parametrize("case", NOT_WIDE)
def test_a_tensor_that_is_not_wide_keeps_its_type_and_bits(case):
    def run():
        torch.manual_seed(0)
        return NOT_WIDE[case](torch.rand)

    with eagerly():
        expected = run()
    found = run()
    assert type(found) is torch.Tensor
    assert_close(found, expected, rtol=0, atol=0, check_stride=True)


def test_training_with_no_wide_tensor_keeps_its_bits():
    def program(*_):
        layers = torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 8)
        model = torch.nn.Sequential(*layers)
        loss = model(torch.rand(20_000, 64)).amax(1).mean()
        return with_gradients(loss, *model.parameters())

    assert_as_stock(program, tolerance=0)


def test_a_parameter_with_the_shape_of_a_lazy_tensor_is_trained_as_usual():
    def program(h, w, y):
        (h @ w.T).sum()
        parameter = torch.zeros(ROWS, CLASSES, requires_grad=True)
        parameter[:, 3].sum().backward()
        norm = torch.nn.utils.clip_grad_norm_([parameter], 1.0, foreach=True)
        torch.optim.SGD([parameter], lr=1, fused=True).step()
        return norm, parameter.sum(0)

    assert_as_stock(program)


def test_small_results_of_a_lazy_tensor_are_plain():
    hidden, weight, targets = operands()
    scores = hidden @ weight.T
    loss, gradients = with_gradients(F.cross_entropy(scores, targets), hidden, weight)
    results = [loss, *gradients, *scores.topk(3), scores.sum(1), scores[3] + 1, scores @ weight]
    assert {type(each) for each in results} == {torch.Tensor}


# Each has an intermediate of 125 MiB.
SAMPLES = """
import json, torch, torch.nn.functional as F
torch.manual_seed(0)
q, items = torch.randn(1024, 8), torch.randn(32000, 8)
embedding, ids = torch.nn.Embedding(4, 32000), torch.randint(4, (1024,))
head, y = torch.nn.Linear(8, 32000), torch.randint(32000, (1024,))
def lookup():
    return [embedding(ids)[1][:10].cpu()]
def search():
    return (q @ items.T / 0.1).topk(10)
def nearest():
    return [torch.cdist(q, items).argmin(1)]
def train():
    (loss := F.cross_entropy(head(q), y)).backward()
    return loss, head.bias.grad, head.weight.grad[:100]
def outcome(program):
    try:
        return [each.tolist() for each in program()]
    except RuntimeError as refusal:
        return str(refusal)
outcomes = {each.__name__: outcome(each) for each in (lookup, search, nearest, train)}
"""
PRINT = "print(json.dumps(outcomes))"


def line_of(words, code):
    return code[: code.index(words)].count("\n") + 1


def test_the_sample_programs_finish_and_the_summary_lists_their_wide_tensors(tmp_path):
    result = job(tmp_path, SAMPLES + PRINT, "--budget", "24MiB", "--summary")
    stock = {}
    with eagerly():
        exec(SAMPLES, stock)
    for name, found in json.loads(result.stdout).items():
        assert not isinstance(found, str), found
        for ours, expected in zip(found, stock["outcomes"][name], strict=True):
            assert_close(torch.tensor(ours), torch.tensor(expected))
    listed = result.stderr.split("PyTorch's wide tensors:")[1]
    for words in ("embedding(ids)", "q @ items.T", "cdist(q", "head(q)"):
        at = f"job.py:{line_of(words, SAMPLES)}"
        assert re.search(rf"lazy from aten\.\w+: float32 \(1024, 32000\), 125 MiB.*{at}\n", listed)
    assert "stored" not in listed


def test_eager_refuses_the_sample_programs(tmp_path):
    outcomes = json.loads(job(tmp_path, SAMPLES + PRINT, "--budget", "24MiB", "--eager").stdout)
    assert ["cannot allocate 125 MiB" in each for each in outcomes.values()] == [True] * 4


def test_an_unknown_operator_stores_its_operand_in_a_spill_file(tmp_path):
    code = """
        import torch
        column = torch.arange(4096.0)[:, None]
        sums = column + column.T
        assert plugins.torch.is_lazy(sums)
        counts = torch.histc(sums, 8191, -0.5, 8190.5)
        assert counts.tolist() == [4096 - abs(total - 4095) for total in range(8191)]
        assert plugins.torch.stats().spilled == 64 * MiB
    """
    result = job(tmp_path, code, "--budget", "24MiB", "--spill-dir", tmp_path, "--summary")
    described = r"float32 \(4096, 4096\), 64 MiB, at \S*job.py"
    assert re.search(rf"lazy from aten.add: {described}:4\n", result.stderr)
    assert re.search(rf"stored for aten.histc: {described}:6\n", result.stderr)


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
