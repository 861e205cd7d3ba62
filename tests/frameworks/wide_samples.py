"""Programs with a wide tensor, which must stay lazy under `mxpool run` and give stock's results.

Usage: wide_samples.py DEVICE

This process computes stock's results. It then starts itself as a job, with the file that has them.
"""

import gc
import importlib.util
import math
import subprocess
import sys
import tempfile
import traceback

try:
    import torch
    from torch.nn import functional
except ImportError:
    torch = None

ROWS, DEPTH = 512, 40
# A GPU's libraries and tiles take more room, which must not look like a stored tensor.
COLUMNS = {"cpu": 1 << 15, "cuda": 1 << 18}


class Sample:
    """Each program passes its wide tensors through `wide`, and returns small ones."""

    def __init__(self, device):
        torch.manual_seed(0)
        self.device, self.columns, self.kept = device, COLUMNS[device], []
        self.queries = self.normal(ROWS, DEPTH) / DEPTH**0.5
        self.items = self.normal(self.columns, DEPTH)
        self.labels = torch.randint(self.columns, (ROWS,)).to(device)

    def normal(self, *shape):
        return torch.randn(shape).to(self.device)

    def wide(self, tensor):
        self.kept.append(tensor)
        return tensor

    def scores(self):
        return self.wide(self.queries @ self.items.T)

    def trained_scores(self):
        self.queries.requires_grad_()
        self.items.requires_grad_()
        return self.scores()

    def gradients(self, loss):
        loss.backward()
        return loss, self.queries.grad, self.items.grad


def lookup(s):
    embedding = torch.nn.Embedding(10, s.columns).to(s.device)
    return [s.wide(embedding(s.labels % 10))[1][:10].cpu()]


def top_k(s):
    return s.wide(s.scores() / 0.1).topk(10)


def sort_and_slice(s):
    values, places = map(s.wide, s.scores().sort(descending=True))
    return values[:, :10], places[:, :10], s.wide(s.scores().argsort())[:, :3]


def cdist(s):
    distances = s.wide(torch.cdist(s.queries, s.items))
    return distances.argmin(1), s.wide(torch.exp(-(distances**2) / DEPTH)) @ s.items[:, 0].abs()


def cross_entropy(s):
    head = torch.nn.Linear(DEPTH, s.columns).to(s.device)
    loss = functional.cross_entropy(s.wide(head(s.queries.requires_grad_())), s.labels)
    loss.backward()
    return loss, s.queries.grad, head.weight.grad, head.bias.grad


def capped_and_smoothed(s):
    capped = s.wide(3 * torch.tanh(s.trained_scores() / 3))
    return s.gradients(functional.cross_entropy(capped, s.labels, label_smoothing=0.1))


def kl(s):
    teacher = s.wide((s.queries.flip(0) @ s.items.flip(1).T).softmax(1))
    student = s.wide(s.trained_scores().log_softmax(1))
    return s.gradients(functional.kl_div(student, teacher, reduction="batchmean"))


def contrastive(s):
    count = math.isqrt(ROWS * s.columns)
    s.queries, s.items = (s.normal(count, DEPTH).requires_grad_() for _ in range(2))
    scores = s.wide(functional.normalize(s.queries) @ functional.normalize(s.items).T / 0.07)
    labels = torch.arange(count, device=s.device)
    loss = functional.cross_entropy(scores, labels) + functional.cross_entropy(scores.T, labels)
    return s.gradients(loss)


def writes_to_views(s):
    scores = s.scores()
    corner = scores[:4, :6]
    scores[:, 0] = 3
    scores[1].mul_(2)
    scores[:, 1::2] += 0.5
    scores[torch.arange(ROWS, device=s.device), s.labels] = 4
    return corner, *scores.topk(3)


def kernels_on_tiles(s):
    """The engine has neither operator, so PyTorch's kernels get tiles and whole rows."""
    waves = s.wide(torch.special.i0e(s.scores()))
    return waves.sum(1), s.wide(waves.cumsum(1))[:, -3:]


def writes_to_inputs(s):
    """The queries are small enough to be copied at once, and the items are not."""
    scores = s.scores()
    s.queries.zero_()
    s.items.mul_(-2)
    return *scores.max(1), scores[5, :10]


def language_model(s):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=s.columns, num_hidden_layers=1, **sizes)
    model, ids = transformers.LlamaForCausalLM(config).to(s.device), s.labels.view(4, -1)
    output = model(ids, labels=ids)
    output.loss.backward()
    gradients = [each.grad for each in model.parameters()]
    return output.loss, s.wide(output.logits)[1, 2, :10], *gradients


PROGRAMS = [
    lookup,
    top_k,
    sort_and_slice,
    cdist,
    cross_entropy,
    capped_and_smoothed,
    kl,
    contrastive,
    writes_to_views,
    kernels_on_tiles,
    writes_to_inputs,
    language_model,
]


def results_of(program, sample):
    return [each.detach().cpu().contiguous().clone() for each in program(sample)]


def compare(found, wanted):
    for place, (ours, stock) in enumerate(zip(found, wanted, strict=True)):
        assert (ours.shape, ours.dtype) == (stock.shape, stock.dtype), f"result {place} differs"
        if stock.is_floating_point():
            error = torch.dist(ours, stock) / stock.norm()
            assert error <= 2e-4, f"result {place} is off by {error:.2g} of its norm"
        else:
            share = (ours != stock).float().mean()  # near ties may swap
            assert share <= 0.005, f"{share:.1%} of result {place} differs"


def check(program, device, wanted):
    import mxpool as mx

    ctx = mx.gpu(0) if device == "cuda" else mx.cpu()
    sample, size = Sample(device), 4 * ROWS * COLUMNS[device]
    gc.collect()  # or what the last program left would hide this one's peak
    # Only for this device, since CUDA's libraries take much of the host's memory.
    mx.storage.set_budget(ctx, 2 * size)
    mx.storage.reset_peak(ctx)
    before = mx.storage.stats(ctx).in_use
    compare(results_of(program, sample), wanted)
    are_lazy = [mx.plugins.torch.is_lazy(each) for each in sample.kept]
    assert set(are_lazy) == {True}, f"of its wide tensors, these are lazy: {are_lazy}"
    extra = mx.storage.stats(ctx).peak_in_use - before
    assert extra < size, f"it held {extra >> 20} MiB, and a wide tensor has {size >> 20}"
    return f"it held {extra >> 20} MiB for tensors of {size >> 20}"


def as_job(device, file):
    wanted, failed = torch.load(file, mmap=True), []
    for name, results in wanted.items():
        try:
            print(f"{name} passed: {check(globals()[name], device, results)}", flush=True)
        except Exception:
            print(f"{name} FAILED\n{traceback.format_exc()}", flush=True)
            failed.append(name)
    count = f"{len(wanted) - len(failed)} of {len(wanted)} programs on {device}"
    print(f"{count} are lazy and agree" + (f"; not {', '.join(failed)}" if failed else ""))
    return bool(failed)


def main(device):
    if torch is None or (device == "cuda" and not torch.cuda.is_available()):
        why = "PyTorch is not installed" if torch is None else "PyTorch finds no GPU"
    elif torch.__version__ < (2, 11):
        why = f"PyTorch {torch.__version__} is older than 2.11"
    else:
        why = None
    if why:
        print(f"Left out: wide tensors on {device} ({why})")
        return 0
    programs = list(PROGRAMS)
    if importlib.util.find_spec("transformers") is None:
        print("Left out: a language model's wide tensors (transformers is not installed)")
        programs.remove(language_model)
    with tempfile.NamedTemporaryFile() as file:
        torch.save({f.__name__: results_of(f, Sample(device)) for f in programs}, file.name)
        torch.cuda.empty_cache()
        sys.stdout.flush()
        launcher = [sys.executable, "-m", "mxpool", "run", "--lazy-cuda"]
        return subprocess.run([*launcher, __file__, device, file.name]).returncode


if __name__ == "__main__":
    sys.exit(as_job(*sys.argv[1:]) if len(sys.argv) > 2 else main(*sys.argv[1:]))
