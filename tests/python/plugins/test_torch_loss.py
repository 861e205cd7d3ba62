"""plugins.torch.linear_cross_entropy, against PyTorch's own loss in float64."""

import pytest

from frameworks import check, needs
from support import EMULATED, ON_GPU, hardware_only, host_only

pytestmark = needs("torch")


@pytest.mark.skipif(EMULATED, reason="PyTorch cannot see the emulator")
def test_it_is_the_cross_entropy_of_a_linear_layer():
    code = """
        import torch
        from torch.nn import functional
        ours = plugins.torch.linear_cross_entropy
        torch.manual_seed(0)
        torch.set_default_device(os.environ["DEVICE"])
        ctx = mx.gpu(0) if os.environ["DEVICE"] == "cuda" else mx.cpu()

        def theirs(x, w, target, b, **options):
            scores = functional.linear(x.double(), w.double(), None if b is None else b.double())
            return functional.cross_entropy(scores.movedim(-1, 1), target, **options)

        tolerances = {torch.float32: 2e-5, torch.float64: 1e-12, torch.bfloat16: 1e-2}
        for dtype, tolerance in tolerances.items():
            x, w, b = (torch.randn(shape).to(dtype) for shape in [(3, 5, 8), (8, 5000), 5000])
            w, target = w.T, torch.randint(5000, (3, 5))
            target[0, 1] = -100
            ways = [("mean", b, [x, w, b]), ("sum", None, [w]), ("none", b, [x])]
            for reduction, bias, trained in ways:
                for each in (x, w, b):
                    each.requires_grad_(any(each is other for other in trained))
                results = []
                for function in (ours, theirs):
                    loss = function(x, w, target, bias, reduction=reduction)
                    results.append([loss, *torch.autograd.grad((loss**2).sum(), trained)])
                for found, wanted in zip(*results, strict=True):
                    assert found.shape == wanted.shape
                    assert (found - wanted).abs().max() <= tolerance * wanted.abs().max()

        x, w = (torch.randn(rows, 64, requires_grad=True) for rows in (200, 100_000))
        target = torch.randint(100_000, (200,))
        mx.storage.set_budget(ctx, 12 * MiB)  # half of the weight's gradient
        ours(x, w, target).backward()
        assert w.grad.abs().sum() > 0 and mx.storage.stats(ctx).bytes_copied_on_write == 0

        first, x.grad = x.grad, None
        loss = ours(x, w, target)
        loss.backward(retain_graph=True)
        loss.backward()
        assert torch.equal(x.grad, 2 * first) and mx.storage.stats(ctx).in_use == 0

        x.grad = None
        loss = ours(x, w, torch.full((200,), -100))
        loss.backward()
        assert loss == 0 and not x.grad.any()

        loss = ours(x, w, target)
        with torch.no_grad():
            assert torch.allclose(ours(x, w, target), loss)
            w += 1
        assert "modified by an inplace operation" in str(error_of(loss.backward))
        assert isinstance(error_of(lambda: ours(x, w, target + 100_000)), IndexError)
        assert "class numbers" in str(error_of(lambda: ours(x, w, target.float())))
        assert "16 bits" in str(error_of(lambda: ours(x, w.to(torch.float8_e5m2), target)))
        assert "for each row" in str(error_of(lambda: ours(x, w, target[1:])))
    """
    check(code, DEVICE="cuda" if ON_GPU else "cpu")


@pytest.mark.skipif(EMULATED, reason="PyTorch cannot see the emulator")
def test_smoothed_labels_a_softcap_and_weights_of_16_bits():
    code = """
        import itertools, torch
        from torch.nn import functional
        ours = plugins.torch.linear_cross_entropy
        torch.manual_seed(0)
        torch.set_default_device(os.environ["DEVICE"])
        ctx = mx.gpu(0) if os.environ["DEVICE"] == "cuda" else mx.cpu()

        def theirs(x, w, target, b, softcap, label_smoothing):
            scores = functional.linear(x.double(), w.double(), b.double())
            scores = scores if softcap is None else softcap * torch.tanh(scores / softcap)
            return functional.cross_entropy(scores, target, label_smoothing=label_smoothing)

        tolerances = {torch.float64: 1e-11, torch.float32: 1e-4, torch.float16: 3e-3,
                      torch.bfloat16: 2e-2}
        for dtype, softcap, smoothing in itertools.product(tolerances, (None, 3), (0, 0.1)):
            shapes = (9, 8), (300, 8), 300
            x, w, b = layer = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
            target, results = torch.tensor([1, 299, -100, 7, 7, 0, 5, -100, 150]), []
            for function in (ours, theirs):
                loss = function(x, w, target, b, softcap=softcap, label_smoothing=smoothing)
                first = torch.autograd.grad(loss, layer, create_graph=True)
                penalty = sum((each.double() ** 2).sum() for each in first)
                second = torch.autograd.grad(penalty, layer)
                results.append([loss, *first, *second])
            for found, wanted in zip(*results, strict=True):
                assert (found - wanted).abs().max() <= tolerances[dtype] * wanted.abs().max()

        x, w = (torch.randn(rows, 256).bfloat16().requires_grad_() for rows in (128, 50_000))
        mx.storage.set_budget(ctx, 8 * MiB)  # a third of the weight
        ours(x, w, torch.arange(128), label_smoothing=0.1, softcap=30).backward()
        assert w.grad.dtype == torch.bfloat16 and w.grad.any(1).all()

        x, w = (each.detach().float().mul_(1.001).requires_grad_() for each in (x, w))
        with torch.autocast(x.device.type, torch.bfloat16):
            found = ours(x, w, torch.arange(128))
        found.backward()
        rounded = w.detach().bfloat16().requires_grad_()
        wanted = ours(x.detach().bfloat16(), rounded, torch.arange(128))
        wanted.backward()
        assert found == wanted and torch.equal(w.grad.bfloat16(), rounded.grad)
        assert x.grad.dtype == w.grad.dtype == torch.float32
        assert "softcap must be" in str(error_of(lambda: ours(x, w, torch.arange(128), softcap=-1)))
    """
    check(code, DEVICE="cuda" if ON_GPU else "cpu")


@host_only
def test_vmap_gives_each_samples_loss_and_gradients_without_a_warning():
    check("""
        import torch, warnings
        from torch.nn import functional
        ours = plugins.torch.linear_cross_entropy
        torch.manual_seed(0)
        warnings.filterwarnings("error", ".*batching rule")

        def theirs(x, w, target, b):
            return functional.cross_entropy(functional.linear(x, w, b), target)

        def mapped(loss, axes):
            return torch.vmap(torch.func.grad_and_value(loss, (0, 1, 3)), axes)

        x, w, b = torch.randn(2, 3, 5, 8), torch.randn(50, 3, 8), torch.randn(50)
        target, per_sample = torch.randint(50, (2, 3, 5)), (0, None, 0, None)
        for run in (
            lambda loss: mapped(loss, per_sample)(x[0], w[:, 0], target[0], b),
            lambda loss: mapped(loss, (None, 1, None, None))(x[0, 0], w, target[0, 0], b),
            lambda loss: torch.vmap(mapped(loss, per_sample), per_sample)(x, w[:, 0], target, b),
            lambda loss: torch.func.grad(
                lambda x: torch.vmap(loss, per_sample)(x, w[:, 0], target[0], b).sum()
            )(x[0]),
        ):
            torch.testing.assert_close(run(ours), run(theirs))
        empty = x[0, :0], w[:, 0], target[0, :0], b
        assert "one sample" in str(error_of(lambda: mapped(ours, per_sample)(*empty)))
    """)


@hardware_only
def test_it_follows_pytorchs_work_on_a_second_stream():
    check("""
        plugins.torch.install()
        import torch
        torch.set_default_device("cuda")
        x, w = (torch.randn(rows, 64, requires_grad=True) for rows in (200, 50_000))
        target, ballast = torch.randint(50_000, (200,)), torch.ones(1 << 26)
        wanted = torch.nn.functional.cross_entropy((2 * x).double() @ w.double().T, target)
        wanted = [wanted, *torch.autograd.grad(wanted, (x, w))]
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(200):
                ballast.sin_()
            loss = plugins.torch.linear_cross_entropy(2 * x, w, target)
            for found, right in zip([loss, *torch.autograd.grad(loss, (x, w))], wanted):
                assert (found - right).abs().max() <= 1e-4 * right.abs().max()
    """)


@host_only
def test_it_is_an_operator_that_pytorchs_machinery_can_take():
    code = """
        import weakref, torch
        from torch.distributed.fsdp import fully_shard
        from torch.nn import functional
        from torch.testing import assert_close
        from torch.utils.checkpoint import checkpoint
        ours = plugins.torch.linear_cross_entropy
        torch.manual_seed(0)
        x, w, b = (torch.randn(shape, requires_grad=True) for shape in [(6, 8), (300, 8), 300])
        target = torch.tensor([1, 299, -100, 7, 7, 0])

        def theirs(x, w, target, b):
            return functional.cross_entropy(functional.linear(x, w, b), target)

        def gradients(function, w=w, **options):
            return torch.autograd.grad(function(x, w, target, b), (x, w, b), **options)

        wanted = gradients(theirs)
        assert_close(gradients(ours), wanted)
        torch.library.opcheck(torch.ops.mxpool.linear_cross_entropy.default,
                              (x, w, b, target.clamp(min=0), True))
        assert_close(gradients(torch.compile(ours, fullgraph=True, backend="aot_eager")), wanted)
        dynamic = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
        for options in ({}, {"softcap": 2.5, "label_smoothing": 0.1}):
            assert_close(dynamic(x, w, target, b, **options), ours(x, w, target, b, **options))
        assert_close(torch.func.grad(ours, (0, 1, 3))(x, w, target, b), wanted)

        # A weight that is mapped from a file may lie at any byte.
        raw = bytearray(1) + w.detach().numpy().tobytes()
        unaligned = torch.frombuffer(raw, dtype=w.dtype, offset=1).view(w.shape)
        for weight in (unaligned, w.T.contiguous().T, w.repeat_interleave(2, 1)[:, ::2]):
            assert_close(gradients(ours, weight.detach().requires_grad_()), wanted)

        def of_a_penalty(function):
            penalty = sum((each**2).sum() for each in gradients(function, create_graph=True))
            return torch.autograd.grad(penalty, (x, w, b))

        assert_close(of_a_penalty(ours), of_a_penalty(theirs), rtol=1e-4, atol=1e-4)

        def block(x):
            hidden = x * 1
            block.held = weakref.ref(hidden.untyped_storage())
            return ours(hidden, w, target, b)

        loss = checkpoint(block, x, use_reentrant=False)
        assert block.held() is None and mx.storage.stats().in_use == 0
        assert_close(torch.autograd.grad(loss, (x, w, b)), wanted)

        class Head(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.w, self.b = (torch.nn.Parameter(each.detach().clone()) for each in (w, b))

            def forward(self, x):
                return ours(x, self.w, target, self.b)

        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        head = fully_shard(Head(), reshard_after_forward=True)
        head(x).backward()
        assert_close([each.grad.full_tensor() for each in (head.w, head.b)], list(wanted[1:]))
        torch.distributed.destroy_process_group()
    """
    check(code, GLOO_SOCKET_IFNAME="lo")
