"""Each family and the plain path against stock transformers."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
import trl
from peft import PeftModel
from support.models import (
    TINY_MODEL_SIZES,
    build_branching_sequences,
    compute_flat_gradient,
    compute_reference_logprobs,
    create_greedy_request,
    generate_reference_greedy,
    generate_token_ids,
    load_float32_model,
)
from support.projects import ROOT, build_small_overrides
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from studyhall.core.errors import ModelError
from studyhall.core.hardware import Hardware
from studyhall.inference.export import export_merged
from studyhall.inference.generation import GenerationRequest
from studyhall.inference.local.engine import TransformersEngine
from studyhall.inference.vllm_plan import PagedCacheLayout
from studyhall.launch.pipeline import run
from studyhall.models.attention import sdpa
from studyhall.models.chat.messages import Message, Parameter, ToolSpec, create_assistant_message, create_user_message
from studyhall.models.chat.renderer import Renderer
from studyhall.models.families import registry
from studyhall.models.families.base import ChatFormat, ModelFamily
from studyhall.models.lora.fused_layer import fuse_lora
from studyhall.models.lora.layers import create_trainable_model
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.model import SamplingConfig
from studyhall.recipes.schema import AdapterConfig
from studyhall.training.data.packing import pack_rows
from studyhall.training.data.tokenization import create_completion_sequence
from studyhall.training.losses import compute_cross_entropy, compute_reverse_kl
from studyhall.training.memory import MemoryPlan

WINDOW = dict(sliding_window=9, layer_types=["sliding_attention", "full_attention"])
GRANITE_SCALES = dict(embedding_multiplier=3.0, residual_multiplier=0.6, attention_multiplier=0.2, logits_scaling=3.0)
GRANITE = dict(
    layer_types=["attention"] * 2,
    num_local_experts=0,
    shared_intermediate_size=40,
    position_embedding_type="rope",
    mamba_n_heads=4,
    mamba_d_state=8,
    mamba_chunk_size=16,
    **GRANITE_SCALES,
)
GEMMA = dict(head_dim=16, query_pre_attn_scalar=24, final_logit_softcapping=2.0, tie_word_embeddings=False, **WINDOW)
LONGROPE = dict(rope_type="longrope", short_factor=[1.0] * 4, long_factor=[4.0] * 4, rope_theta=1e4)
PACKED_CASES = {
    "llama": ("llama", {}),
    "qwen2": ("qwen2", dict(use_sliding_window=True, **WINDOW)),
    "qwen3": ("qwen3", dict(head_dim=16)),
    "qwen3_5": (
        "qwen3_5_text",
        dict(
            head_dim=16,
            layer_types=["linear_attention", "full_attention"],
            linear_key_head_dim=8,
            linear_value_head_dim=8,
            linear_num_key_heads=2,
            linear_num_value_heads=4,
        ),
    ),
    "granite": ("granitemoehybrid", GRANITE),
    "mistral": ("mistral", dict(sliding_window=9)),
    "gemma3": ("gemma3_text", GEMMA),
    "phi3": ("phi3", dict(sliding_window=9)),
    "olmo2": ("olmo2", {}),
    "qwen3_moe": (
        "qwen3_moe",
        dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16, mlp_only_layers=[0]),
    ),
}
PLAIN_CASES = {
    "soft-caps": ("gemma2", dict(attn_logit_softcapping=1.5, **GEMMA)),
    "conv1d": ("gpt2", dict(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, tie_word_embeddings=False)),
    "sinks": ("gpt_oss", dict(head_dim=8, num_local_experts=4, num_experts_per_tok=2, **WINDOW)),
    "mamba": ("granitemoehybrid", GRANITE | dict(layer_types=["mamba", "attention"], num_local_experts=4)),
    "longrope": ("phi3", dict(rope_parameters=LONGROPE, original_max_position_embeddings=64)),
}
CASES = PACKED_CASES | PLAIN_CASES
SEQUENCES = [build_branching_sequences()[index] for index in (1, 3, 5, 8, 9)]
GREP = ToolSpec("grep", "Search the repository's files.", (Parameter("pattern", "A regular expression."),))


def create_config(model_type, options):
    default_options = dict(
        vocab_size=720, num_hidden_layers=2, pad_token_id=0, bos_token_id=1, eos_token_id=2, **TINY_MODEL_SIZES
    )
    return transformers.AutoConfig.for_model(model_type, **default_options | options)


def write_model(directory, model_type, options, tokenizer_directory=None):
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(create_config(model_type, options)).save_pretrained(directory)
    for pattern in ("tokenizer*", "*.jinja") if tokenizer_directory else ():
        for path in Path(tokenizer_directory).glob(pattern):
            shutil.copy(path, directory)
    return str(directory)


def load_stock_model(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")


def create_adapted_model(name, scale=0.1):
    model = create_trainable_model(load_float32_model(name), AdapterConfig(rank=4, alpha=8), 0, None, None)
    for key, weight in model.named_parameters():
        if "lora_B" in key:
            weight.data.normal_(std=scale)
    return model


def assert_matches_stock(name, adapter_directory, sequences=SEQUENCES, scale=0.1):
    """Compare loss, gradient and greedy decoding under a random adapter. Return the stock model with that adapter."""
    model = create_adapted_model(name, scale)
    model.save_pretrained(adapter_directory)
    stock = PeftModel.from_pretrained(load_stock_model(name), adapter_directory, is_trainable=True)
    expected_loss = -sum(
        compute_reference_logprobs(stock, sequence)
        .gather(1, torch.tensor(sequence.ids[sequence.mask]).long()[:, None])
        .sum()
        for sequence in sequences
    )
    expected_gradient = compute_flat_gradient(stock, expected_loss)

    fuse_lora(model)
    plan = MemoryPlan(model, Hardware(checkpointing=True))
    plan.configure_checkpointing(100)
    packs = pack_rows(sequences, plan.pack_tokens)
    assert len(packs) == (len(sequences) if registry.uses_plain_path(model.config) else 1)
    loss = sum(compute_cross_entropy(model.train(), model, pack).sum() for pack in packs)
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    assert (compute_flat_gradient(model, loss) - expected_gradient).norm() < 1e-4 * expected_gradient.norm()
    assert all(weight.grad.any() for weight in model.parameters() if weight.requires_grad)

    engine = TransformersEngine(model.eval().unload())
    adapter = engine.load_adapter(adapter_directory, list(range(30, 40)))
    prompts = [sequences[0].ids.tolist(), list(range(30, 37))]
    replies = generate_token_ids(engine, [create_greedy_request(ids, 5, adapter=adapter) for ids in prompts], 2)
    assert replies == [generate_reference_greedy(stock, ids, 5) for ids in prompts]
    return stock


@pytest.mark.parametrize("case", CASES)
def test_loss_gradient_and_greedy_decoding_equal_stock(case, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sdpa, "WINDOW_BLOCK_QUERIES", 16)
    assert_matches_stock(write_model(tmp_path / "model", *CASES[case]), tmp_path / "adapter")
    assert capsys.readouterr().err.count("slower plain path") == (1 if case in PLAIN_CASES else 0)


def test_the_documented_family_equals_stock(tmp_path, monkeypatch):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)
    assert len(source.splitlines()) < 20
    namespace = {"__package__": registry.__package__}
    exec(source, namespace)
    monkeypatch.setattr(registry, "FAMILIES", [*registry.FAMILIES, namespace["Granite3Family"]()])
    stock = assert_matches_stock(write_model(tmp_path / "model", "granite", GRANITE_SCALES), tmp_path / "adapter")
    assert not registry.uses_plain_path(stock.config)


@pytest.mark.parametrize(
    ("student_case", "teacher_case"),
    [("gemma3", None), ("soft-caps", None), ("granite", "soft-caps"), ("soft-caps", "granite")],
)
def test_reverse_kl_equals_stock_across_paths(student_case, teacher_case, tmp_path):
    model = create_adapted_model(write_model(tmp_path / "student", *CASES[student_case]))
    teacher_name = write_model(tmp_path / "teacher", *CASES[teacher_case or student_case])
    stock_teacher = load_stock_model(teacher_name).requires_grad_(False)
    pairs = [
        (compute_reference_logprobs(model, sequence), compute_reference_logprobs(stock_teacher, sequence))
        for sequence in SEQUENCES
    ]
    expected_loss = sum((student.exp() * (student - teacher)).sum() for student, teacher in pairs)
    expected_gradient = compute_flat_gradient(model, expected_loss)
    (pack,) = pack_rows(SEQUENCES, 1000)
    loss = compute_reverse_kl(model, model, pack, load_float32_model(teacher_name) if teacher_case else None).sum()
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-4)
    assert (compute_flat_gradient(model, loss) - expected_gradient).norm() < 1e-4 * expected_gradient.norm()


@pytest.mark.parametrize(
    ("model_name", "expected_format", "expected_prefix"),
    [
        ("llama", ChatFormat("hermes"), "model"),
        ("qwen", ChatFormat("qwen3_coder", "qwen3"), "model"),
        ("qwen-multimodal", ChatFormat("qwen3_coder", "qwen3"), "model.language_model"),
    ],
)
def test_the_family_provides_vllm_parsers_and_adapter_keys(tiny, model_name, expected_format, expected_prefix):
    model = PretrainedModelRef.resolve_name(tiny[model_name])
    assert model.chat_format == expected_format
    key = model.family.convert_adapter_key("model.layers.0.mlp.up_proj", model.is_multimodal)
    assert key == f"{expected_prefix}.layers.0.mlp.up_proj"


def test_an_unimplemented_attention_option_raises(tmp_path, monkeypatch):
    family = type("IncompleteFamily", (ModelFamily,), {"model_types": frozenset({"gpt_oss"})})
    monkeypatch.setattr(registry, "FAMILIES", [family()])
    model = load_float32_model(write_model(tmp_path, *CASES["sinks"]))
    with pytest.raises(ModelError, match="attention option 's_aux'"):
        compute_cross_entropy(model, model, pack_rows(SEQUENCES, 1000)[0])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "unheard_of"}, "without remote code"),
        ({"model_type": "vit"}, "can't build as a causal language model"),
        (create_config("gemma3_text", dict(use_bidirectional_attention=True)).to_dict(), "bidirectional"),
    ],
)
def test_a_model_that_is_not_a_causal_lm_is_refused(config, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=message):
        PretrainedModelRef.resolve_name(str(tmp_path)).check_supported()


def test_both_paths_sample_alike_and_ignore_the_checkpoint_generation_config(tmp_path):
    names = [write_model(tmp_path / str(rate), "llama", dict(attention_dropout=rate)) for rate in (0.0, 0.5)]
    transformers.GenerationConfig(repetition_penalty=9.0, suppress_tokens=list(range(400))).save_pretrained(names[1])
    sampling = SamplingConfig(max_tokens=12, top_k=20, presence_penalty=1)
    requests = [GenerationRequest([30, 31], sampling, frozenset(range(100)), seed) for seed in range(4)]
    engines = [TransformersEngine(load_float32_model(name).train()) for name in names]
    packed_replies, plain_replies = (generate_token_ids(engine, requests, 4) for engine in engines)
    assert plain_replies == packed_replies
    assert any(ids[-1] < 100 for ids in plain_replies)


@pytest.mark.parametrize("case", ["conv1d", "qwen3_moe", "gemma3-multimodal"])
def test_a_merged_export_equals_the_adapted_model(case, tiny, tmp_path):
    name = write_model(tmp_path / "model", *CASES.get(case, CASES["gemma3"]), tiny["llama"])
    if case not in CASES:
        text_config = create_config("gemma3_text", GEMMA | dict(final_logit_softcapping=None)).to_dict()
        vision_config = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
        config = transformers.Gemma3Config(text_config=text_config, vision_config=vision_config)
        transformers.Gemma3ForConditionalGeneration(config).save_pretrained(name)
    model = create_adapted_model(name)
    model.save_pretrained(tmp_path / "adapter")
    assert model.peft_config["default"].base_model_name_or_path == name
    export_merged(tmp_path / "adapter", PretrainedModelRef.resolve_name(name), tmp_path / "merged")
    actual, expected = (
        compute_reference_logprobs(compared_model, SEQUENCES[0])
        for compared_model in (load_stock_model(tmp_path / "merged"), model)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_size_estimates_follow_mamba_layers_and_active_experts(tmp_path):
    layout = PagedCacheLayout.from_config(create_config(*CASES["mamba"]), 2)
    # A state of 80 * 3 * 2 + 64 * 8 * 4 bytes needs 48 tokens of 64 bytes.
    assert layout == PagedCacheLayout(48, 48 * 64, 1, 1)
    model = PretrainedModelRef.resolve_name(write_model(tmp_path, *CASES["qwen3_moe"]))
    assert model.meta_model.num_parameters(exclude_embeddings=True) - model.parameters == 2 * 3 * 16 * 32
    assert model.adapter_parameters_per_rank == 2 * (2 * (32 + 32) + 2 * (32 + 16))


@pytest.mark.parametrize("case", ["granite", "soft-caps"])
def test_a_run_ends_with_a_report(case, tiny, project, tmp_path, capsys):
    model_type, options = CASES[case]
    name = write_model(tmp_path / "model", model_type, options | dict(max_position_embeddings=8192), tiny["llama"])
    overrides = build_small_overrides(name, "sft.max_steps=2", "eval.questions=1", "harness.sampling.max_tokens=2")
    run_directory = run(project, overrides, recipe="facts-laptop", out=tmp_path / "run")
    assert list(json.loads((run_directory / "results.json").read_text())["arms"]) == ["base", "adapter"]
    assert (run_directory / "report.html").stat().st_size
    assert capsys.readouterr().err.count("slower plain path") == (1 if case in PLAIN_CASES else 0)


@pytest.mark.parametrize("template", ["mistral_7b_v0_3", "gemma", "gemma3", "phi3"])
def test_strict_templates_render_an_episode_with_the_ids_of_a_sentencepiece_tokenizer(template):
    characters = ["\u2581", "\n", *map(chr, range(33, 127))]
    backend = Tokenizer(models.BPE({character: index for index, character in enumerate(characters)}, []))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    backend.add_special_tokens(["<s>", "</s>", "[INST]", "[/INST]", "<start_of_turn>", "<end_of_turn>"])
    backend.add_special_tokens(
        [AddedToken(f"<|{role}|>", rstrip=True) for role in ("system", "user", "assistant", "end")]
    )
    backend.add_tokens([AddedToken("\n\n", normalized=False)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = (Path(trl.__file__).parent / f"chat_templates/{template}.jinja").read_text()
    renderer = Renderer(tokenizer)

    turns = [create_user_message("Where?\n\n  x"), create_assistant_message("Here."), create_user_message("Why?")]
    rows = [{"role": message.role, "content": message.content} for message in turns]
    assert renderer.render_prompt(turns) == tokenizer.apply_chat_template(rows, add_generation_prompt=True)["input_ids"]

    call = renderer.parse_generation([*renderer.encode_text('Action: grep("a")'), tokenizer.eos_token_id], [GREP])
    episode = [Message(role="system", content="SYSTEM"), turns[0], call, Message(role="tool", content="a </s> b")]
    episode += [Message(role="nudge", content="NUDGE"), turns[1]]
    (sequence,) = renderer.render_training_sequences(episode, [GREP])
    text = renderer.decode_tokens(sequence.ids)
    assert [text.count(part) for part in ("SYSTEM", 'grep("a")', "a </s> b", "NUDGE")] == [1] * 4
    assert sequence.ids.count(tokenizer.eos_token_id) == text.count("</s>") - 1


@pytest.mark.skipif(not os.environ.get("STUDYHALL_TEST_REAL_WEIGHTS"), reason="set STUDYHALL_TEST_REAL_WEIGHTS=1")
def test_real_granite_equals_stock_and_calls_a_tool(tmp_path):
    model = PretrainedModelRef.resolve_name("ibm-granite/granite-4.0-350m")
    assert not registry.uses_plain_path(model.meta_model.config)
    renderer = Renderer(model.tokenizer, "native", eos_token_ids=model.eos_token_ids)
    prompt = renderer.render_prompt([create_user_message("Name a prime.")])
    sequences = [create_completion_sequence(prompt, renderer.encode_text(text), "") for text in ("Seven.", "It is 2.")]
    assert_matches_stock(model.name, tmp_path, sequences, scale=0.01)

    messages = [create_user_message("Search the repository for round_price.")]
    prompt = renderer.render_prompt(messages, [GREP])
    rows = [{"role": "user", "content": messages[0].content}]
    expected = model.tokenizer.apply_chat_template(rows, tools=[GREP.get_schema()], add_generation_prompt=True)
    assert prompt == expected["input_ids"]
    request = GenerationRequest(prompt, SamplingConfig(temperature=0, max_tokens=40), renderer.stop_token_ids, 0)
    (ids,) = generate_token_ids(TransformersEngine(load_float32_model(model.name)), [request], 1)
    reply = renderer.parse_generation(ids, [GREP])
    assert [call.name for call in reply.calls] == ["grep"]
    assert "round_price" in reply.calls[0].arguments["pattern"]
    (sequence,) = renderer.render_training_sequences([*messages, reply], [GREP])
    assert sequence.ids == prompt + ids
