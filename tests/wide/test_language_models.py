"""One training step of transformers' causal architectures, tiny and random, beside the stock step.

MXPOOL_TEST_ALL=1 runs every architecture.
"""

import contextlib
import copy
import dataclasses
import gc
import os
from unittest import mock

import pytest
import torch

import mxpool as mx
from lazy_support import eagerly, is_lazy, peak_during
from mxpool import _core

transformers = pytest.importorskip("transformers")
modeling_auto = pytest.importorskip("transformers.models.auto.modeling_auto")

# What transformers says of its own models is not under test.
pytestmark = pytest.mark.filterwarnings(r"ignore:::transformers(\..*)?")

ARCHITECTURES = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
USUAL = [
    "gpt2",
    "llama",
    "gemma2",  # a soft cap
    "cohere",  # logits are multiplied
    "granite",  # logits are divided
    "mixtral",  # experts
    "mamba",  # no attention
    "opt",
    "bloom",
    "bert",  # a bias
    "bart",  # labels are not shifted
    "xlstm",  # recurrent, with a soft cap
]
CHOSEN = list(ARCHITECTURES) if os.environ.get("MXPOOL_TEST_ALL") else USUAL

BATCH, LENGTH, VOCABULARY = 8, 32, 24001
HIDDEN, HEADS, LAYERS = 32, 4, 2
HEAD = HIDDEN // HEADS
BUDGET = "80MiB"  # the logits are 23 MiB, and the head's weights too large to be copied

SETTINGS = {
    name: value
    for value, names in [
        (VOCABULARY, "vocab_size decoder_vocab_size unpadded_vocab_size"),
        (VOCABULARY, "vocab_size_per_layer_input"),
        (101, "encoder_hash_byte_group_vocab ngram_vocab_size_base"),
        (HIDDEN, "hidden_size d_model n_embd emb_dim embedding_dim embedding_size"),
        (HIDDEN, "input_embedding_size output_embedding_size word_embed_proj_dim"),
        (HIDDEN, "dff d_ff d_inner dim_ff ffn_dim decoder_ffn_dim encoder_ffn_dim"),
        (HIDDEN, "ffn_hidden_size expert_ffn_hidden_size feed_forward_size router_hidden_size"),
        (HEADS, "num_attention_heads num_key_value_heads num_heads n_head n_heads attention_heads"),
        (HEADS, "decoder_attention_heads encoder_attention_heads num_decoder_attention_heads"),
        (HEADS, "linear_num_key_heads linear_num_value_heads"),
        (HEADS, "swa_num_attention_heads swa_num_key_value_heads mamba_n_heads mamba_num_heads"),
        (HEADS, "index_n_heads index_num_heads indexer_n_heads"),
        (HIDDEN, "mamba_d_ssm lru_width hidden_size_global ple_embed_dim intermediate_size_mlp"),
        (HEAD, "head_dim d_head dim_head kv_channels attention_head_size"),
        (HEAD, "v_head_dim qk_nope_head_dim qk_rope_head_dim rotary_dim"),
        (HEAD, "kv_lora_rank q_lora_rank o_lora_rank hc_lowrank"),
        (HEAD, "linear_key_head_dim linear_value_head_dim swa_head_dim"),
        (HEAD, "index_head_dim indexer_head_dim mamba_head_dim"),
        (HEAD, "pronunciation_embed_dim shape_embed_dim rel_extent"),
        (2, "hidden_size_per_layer_input linear_head_dim"),
        (LAYERS, "num_hidden_layers num_layers n_layer n_layers"),
        (LAYERS, "decoder_layers encoder_layers num_decoder_layers num_encoder_layers"),
        (4, "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num"),
        (2, "num_experts_per_tok num_experts_per_token moe_k moe_topk"),
        (1, "n_group n_groups topk_group num_expert_group linear_num_heads"),
        (4, "state_size ssm_state_size mamba_d_state"),
        (8, "chunk_size mamba_chunk_size"),
        (128, "max_position_embeddings n_positions"),
        (True, "is_decoder"),
        (False, "use_cache"),
        # Logits of about 1, which a soft cap bends.
        (0.2, "initializer_range init_std"),
        (2.0, "final_logit_softcapping logits_soft_cap output_logit_soft_cap"),
    ]
    for name in names.split()
}
# Settings that depend on the shrunk ones, or that have no usable default.
EXCEPTIONS = {
    "bailing_hybrid": {"linear_num_heads": 1, "linear_head_dim": 2},
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [1, 1, 2],
            }
        }
    },
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": HIDDEN, "ffn_hidden_size": HIDDEN},
    },
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gemma4_text": {"global_head_dim": HEAD},
    "gemma4_unified_text": {"global_head_dim": HEAD},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "hunyuan_v1_dense": {"head_dim": HEAD},
    "hunyuan_v1_moe": {"head_dim": HEAD},
    "kolibri1_1": {
        "head_dim": 16,
        "index_head_dim": 16,
        "index_num_heads": 1,
        "kv_source_layers": [0, 1],
    },
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"expand": 1},
    "mimo_v2_flash": {"num_key_value_heads": HEADS // 2},
    "ministral": {"head_dim": HEAD},
    "nemotron": {"num_key_value_heads": HEADS},
    "reformer": {
        "attn_layers": ["local"] * LAYERS,
        "axial_pos_embds": False,
        "local_attn_chunk_length": LENGTH,
        # Its dropout takes seeds from the system.
        "hidden_dropout_prob": 0.0,
        "local_attention_probs_dropout_prob": 0.0,
    },
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": ["hybrid"] * LAYERS},
    "zamba2": {"layers_block_type": ["hybrid"] * LAYERS},
    "zaya": {"num_experts_per_tok": 1},
}


def defaults_of(kind):
    return {
        each.name: each.default
        for each in dataclasses.fields(kind)
        if each.default is not dataclasses.MISSING
    }


def shrunk_settings(kind):
    """What is None by default is left for the config to derive."""
    settings = {}
    for name, default in defaults_of(kind).items():
        if default is None:
            continue
        if name in SETTINGS:
            settings[name] = SETTINGS[name]
        elif "intermediate_size" in name:
            settings[name] = HIDDEN
        elif name.endswith(("token_id", "token_index")) and isinstance(default, int):
            settings[name] = min(default, VOCABULARY - 1)
    if kind.sub_configs:
        usual = kind()
        for name in kind.sub_configs:
            if (part := getattr(usual, name, None)) is not None:
                settings[name] = {"model_type": part.model_type, **shrunk_settings(type(part))}
    return settings | EXCEPTIONS.get(kind.model_type, {})


def free_earlier_models():
    if mx.storage.stats(mx.cpu()).in_use > 1 << 20:
        gc.collect()


def tiny_model(architecture):
    free_earlier_models()
    kind = transformers.CONFIG_MAPPING[architecture]
    torch.manual_seed(0)
    config = kind(**shrunk_settings(kind))
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).train()


def step(model, ids, context):
    torch.manual_seed(1)  # for dropout
    with context():
        output = model(ids, labels=ids)
    output.loss.backward()
    return output.loss.detach(), output.logits


class Stock:
    """What is small of a stock step's results, so that they fit in the budget."""

    def __init__(self, model, ids, context):
        twin = copy.deepcopy(model)
        self.loss, logits = step(twin, ids, context)
        logits = logits.detach()
        self.gradients = {name: each.grad for name, each in twin.named_parameters()}
        self.form = logits.shape, logits.stride(), logits.dtype
        self.nbytes = logits.nbytes
        self.last = logits[:, -1].clone()
        self.best = logits.topk(8)


@contextlib.contextmanager
def summary():
    """The lines that --summary would give."""
    lines = []
    with mock.patch.multiple(_core, is_watched=lambda: True, note_tensor=lines.append):
        yield lines


def check_gradients(model, expected, tolerance):
    largest = max(each.abs().max() for each in expected.values() if each is not None).item()
    assert largest > 0
    for name, parameter in model.named_parameters():
        if expected[name] is None:
            assert parameter.grad is None, name
            continue
        assert type(parameter.grad) is torch.Tensor, name
        # Some, such as that of the keys' bias, are nothing but rounding.
        scale = max(expected[name].abs().max().item(), largest / 100)
        torch.testing.assert_close(
            parameter.grad,
            expected[name],
            rtol=0,
            atol=tolerance * scale,
            msg=f"{name}: {{}}".format,
        )


def check_logits(logits, stock, tolerance):
    close = tolerance * stock.last.abs().max().item()
    torch.testing.assert_close(logits[:, -1], stock.last, rtol=0, atol=close)
    values, indices = stock.best
    is_tied = values >= values[..., :1] - close
    assert ((logits.argmax(-1)[..., None] == indices) & is_tied).any(-1).all()
    assert is_lazy(logits)


def check_step(model, ids, stock, context=contextlib.nullcontext, tolerance=1e-4):
    with summary() as lines:
        (loss, logits), peak = peak_during(lambda: step(model, ids, context))
    torch.testing.assert_close(loss, stock.loss, rtol=tolerance / 10, atol=0)
    check_gradients(model, stock.gradients, tolerance)
    assert (logits.shape, logits.stride(), logits.dtype) == stock.form
    assert is_lazy(logits), lines
    assert peak < stock.nbytes, lines
    check_logits(logits, stock, tolerance)

    # The decay halves every weight, which logits that read the new ones would show.
    torch.optim.SGD(model.parameters(), lr=0.5, weight_decay=1).step()
    check_logits(logits, stock, tolerance)


def check_beside_stock(model, ids, context=contextlib.nullcontext, tolerance=1e-4):
    with eagerly():
        stock = Stock(model, ids, context)
    check_step(model, ids, stock, context, tolerance)


@pytest.fixture(autouse=True)
def _limits(budget):
    """PyTorch's threads only spin on such small work, and each of the engine's holds tiles."""
    of_torch, of_engine = torch.get_num_threads(), mx.storage.num_threads()
    free_earlier_models()
    budget(BUDGET)  # which also refuses a model that did not shrink
    torch.set_num_threads(1)
    mx.storage.set_num_threads(2)
    yield
    torch.set_num_threads(of_torch)
    mx.storage.set_num_threads(of_engine)


def random_ids(batch=BATCH):
    generator = torch.Generator().manual_seed(2)
    return torch.randint(10, VOCABULARY - 10, (batch, LENGTH), generator=generator)


@contextlib.contextmanager
def skipped_if_failing(architecture, what):
    try:
        yield
    except Exception as error:
        if architecture in USUAL:
            raise
        reason = " ".join(str(error).split())[:200]
        pytest.skip(f"{architecture} {what}: {type(error).__name__}: {reason}")


@pytest.mark.parametrize("architecture", CHOSEN)
def test_step_is_stock_and_holds_no_logits(architecture):
    ids = random_ids()
    with skipped_if_failing(architecture, "cannot be built tiny"):
        model = tiny_model(architecture)
    with eagerly(), skipped_if_failing(architecture, "fails in stock PyTorch"):
        stock = Stock(model, ids, contextlib.nullcontext)
    check_step(model, ids, stock)


def test_step_that_shifts_logits_by_slicing():
    def sliced_loss(logits, labels, vocab_size, **_):
        shifted = logits[..., :-1, :].contiguous().view(-1, vocab_size)
        return torch.nn.functional.cross_entropy(shifted, labels[..., 1:].flatten())

    model = tiny_model("gpt2")
    model.loss_function = sliced_loss
    check_beside_stock(model, random_ids())


def test_step_in_bfloat16():
    check_beside_stock(tiny_model("gpt2").bfloat16(), random_ids(2 * BATCH), tolerance=3e-2)


def test_step_under_autocast():
    def autocast():
        return torch.autocast("cpu", torch.bfloat16)

    check_beside_stock(tiny_model("gpt2"), random_ids(2 * BATCH), autocast, tolerance=3e-2)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_step_with_gradient_checkpointing(use_reentrant):
    model = tiny_model("gpt2")
    enable = getattr(model, "activation_checkpointing_enable", None)  # its newer name
    (enable or model.gradient_checkpointing_enable)({"use_reentrant": use_reentrant})
    check_beside_stock(model, random_ids())
