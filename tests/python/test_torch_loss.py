"""plugins.torch.linear_cross_entropy, against PyTorch's own loss in float64."""

import pytest

from frameworks import check, needs
from support import EMULATED, ON_GPU, hardware_only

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
        assert "for each row" in str(error_of(lambda: ours(x, w, target[1:])))
    """
    check(code, DEVICE="cuda" if ON_GPU else "cpu")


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
