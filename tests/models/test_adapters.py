"""A PEFT adapter is applied exactly as PEFT applies it, or refused by name. PEFT's own output is the reference."""

import json
import shutil

import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from support.models import load_float32_model
from support.projects import build_small_overrides
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from studyhall.core.errors import ModelError, StudyError
from studyhall.inference.export import export_merged
from studyhall.launch.pipeline import evaluate, run
from studyhall.models.lora.adapter import compute_adapter_hash, find_adapter, write_servable
from studyhall.models.lora.adapter_config import CONFIG, WEIGHTS, read_adapter
from studyhall.models.lora.fused_layer import fuse_lora
from studyhall.models.lora.layers import attach_adapter, create_trainable_model, enable_inference_lora
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.schema import AdapterConfig

TOKEN_IDS = torch.tensor([list(range(30, 50))])
SUPPORTED_OPTIONS = {
    "rslora": dict(use_rslora=True),
    "two modules": dict(target_modules=["q_proj", "v_proj"], lora_dropout=0.3),
    "one layer": dict(target_modules=["up_proj", "o_proj"], layers_to_transform=[1]),
    "regex": dict(target_modules=r".*\.0\.mlp\..*_proj", exclude_modules=["gate_proj"]),
    "patterns": dict(
        use_rslora=True,
        rank_pattern={"layers.0.self_attn.q_proj": 9, "q_proj": 2},
        alpha_pattern={r"^model\.layers\.1\..*": 3, "down_proj": 20},
    ),
    "orthogonal": dict(init_lora_weights="orthogonal"),
}


def save_adapter(model_directory, directory, model_class=AutoModelForCausalLM, **lora_options):
    """Save an adapter with random weights, and return PEFT's logits for it as loaded from disk."""
    torch.manual_seed(0)
    config = LoraConfig(**dict(r=4, lora_alpha=8, target_modules="all-linear") | lora_options)
    model = get_peft_model(model_class.from_pretrained(model_directory, use_kernels=False), config)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.05)
    model.save_pretrained(directory)
    return compute_peft_logits(model_directory, directory, model_class)


def compute_peft_logits(model_directory, adapter, model_class=AutoModelForCausalLM):
    return compute_logits(
        PeftModel.from_pretrained(model_class.from_pretrained(model_directory, use_kernels=False), adapter)
    )


@torch.no_grad()
def compute_logits(model):
    return model.eval()(input_ids=TOKEN_IDS, use_cache=False).logits


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


def update_config(adapter, **fields):
    (adapter / CONFIG).write_text(json.dumps(json.loads((adapter / CONFIG).read_text()) | fields))


@pytest.fixture(scope="module")
def plain_adapter(tiny, tmp_path_factory):
    save_adapter(tiny["llama"], directory := tmp_path_factory.mktemp("plain"))
    return directory


@pytest.fixture
def adapter(plain_adapter, tmp_path):
    return shutil.copytree(plain_adapter, tmp_path / "lora")


@pytest.mark.parametrize("name", SUPPORTED_OPTIONS)
def test_inference_training_and_both_exports_match_peft(tiny, tmp_path, name):
    expected = save_adapter(tiny["llama"], tmp_path / "lora", **SUPPORTED_OPTIONS[name])
    model_ref, model = PretrainedModelRef.resolve_name(tiny["llama"]), load_float32_model(tiny["llama"])
    adapter, base_logits = find_adapter(tmp_path / "lora", model_ref), compute_logits(model)
    assert (expected - base_logits).abs().max() > 0.05

    with attach_adapter(model, adapter), enable_inference_lora(model):
        assert_close(compute_logits(model), expected)
    assert torch.equal(compute_logits(model), base_logits)

    trainable_model = create_trainable_model(
        model, AdapterConfig(rank=read_adapter(adapter).rank, alpha=8), 0, None, adapter
    )
    fuse_lora(trainable_model)
    assert_close(compute_logits(trainable_model), expected)
    trainable_model(input_ids=TOKEN_IDS, use_cache=False).logits.square().mean().backward()
    assert all(weight.grad.any(0).all() for key, weight in trainable_model.named_parameters() if "lora_B" in key)
    with trainable_model.disable_adapter():
        assert torch.equal(compute_logits(trainable_model), base_logits)

    servable_adapter = write_servable(adapter, model_ref, tmp_path / "servable_adapter")
    assert not {"use_rslora", "rank_pattern", "alpha_pattern"} & set(
        json.loads((servable_adapter / CONFIG).read_text())
    )
    assert_close(compute_peft_logits(tiny["llama"], servable_adapter), expected)
    export_merged(adapter, model_ref, tmp_path / "merged")
    assert_close(compute_logits(load_float32_model(tmp_path / "merged")), expected)


def test_multimodal_adapter_is_evaluated_on_text_but_not_continued(tiny, project, tmp_path):
    base = tiny["qwen-multimodal"]
    patterns = dict(alpha_pattern={r"language_model\.layers\.1\..*": 24})
    expected = save_adapter(base, tmp_path / "lora", AutoModelForImageTextToText, **patterns)
    with attach_adapter(
        load_float32_model(base), find_adapter(tmp_path / "lora", PretrainedModelRef.resolve_name(base))
    ) as model:
        assert_close(compute_logits(model), expected)
    with pytest.raises(StudyError, match="vision tower"):
        run(
            project,
            build_small_overrides(base, f"lora.start_from={tmp_path / 'lora'}", "lora.alpha=8"),
            recipe="facts-laptop",
            dry_run=True,
        )


@pytest.mark.parametrize(
    ("lora_options", "message"),
    [
        (dict(use_dora=True), r"use_dora=true \(DoRA\)"),
        (dict(init_lora_weights="pissa"), "init_lora_weights=pissa"),
        (dict(init_lora_weights="olora"), "init_lora_weights=olora"),
        (dict(modules_to_save=["lm_head"]), r'modules_to_save=\["lm_head"\]'),
        (dict(trainable_token_indices=[3]), "trainable_token_indices"),
        (dict(layer_replication=[(0, 2), (1, 2)]), "layer_replication"),
        (dict(target_modules=["q_proj", "lm_head"]), "lm_head"),
        (dict(target_modules=["q_proj", "embed_tokens"]), "embed_tokens"),
    ],
)
def test_dry_run_refuses_an_unsupported_adapter_by_name(tiny, project, tmp_path, monkeypatch, lora_options, message):
    save_adapter(tiny["llama"], adapter := tmp_path / "lora", **lora_options)
    monkeypatch.delattr(PretrainedModelRef, "load_model")
    with pytest.raises(ModelError, match=message):
        run(
            project,
            build_small_overrides(tiny["llama"], f"lora.start_from={adapter}"),
            recipe="facts-laptop",
            dry_run=True,
        )
    with pytest.raises(ModelError, match=message):
        evaluate(project, build_small_overrides(tiny["llama"]), adapters=[adapter], dry_run=True)


def test_another_peft_method_is_refused_by_name(tiny, tmp_path):
    get_peft_model(load_float32_model(tiny["llama"]), IA3Config()).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="peft_type=IA3"):
        find_adapter(tmp_path, PretrainedModelRef.resolve_name(tiny["llama"]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"use_future_variant": True}, "use_future_variant=true"),
        ({"bias": "all"}, 'bias="all"'),
        ({"r": 8}, r"rank 8 .* lora_A has shape \[4, "),
        ({"lora_alpha": None}, "lora_alpha=null"),
        ({"rank_pattern": {"(": 4}}, "rank_pattern must map"),
    ],
)
def test_unknown_or_inconsistent_config_is_refused(adapter, fields, message):
    update_config(adapter, **fields)
    with pytest.raises(ModelError, match=message):
        read_adapter(adapter)


def test_missing_tensor_is_refused(adapter):
    weights = load_file(adapter / WEIGHTS)
    del weights["base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"]
    save_file(weights, adapter / WEIGHTS)
    with pytest.raises(ModelError, match=r"layers\.1\.mlp\.up_proj .* lora_B has shape none"):
        read_adapter(adapter)


def test_shapes_are_checked_if_the_base_is_unavailable(tiny, adapter, capsys):
    update_config(adapter, base_model_name_or_path="/another/machine/model")
    assert find_adapter(adapter, PretrainedModelRef.resolve_name(tiny["llama"])) == adapter
    assert "only the adapter's shapes are checked" in capsys.readouterr().err
    with pytest.raises(ModelError, match="doesn't fit this model"):
        find_adapter(adapter, PretrainedModelRef.resolve_name(tiny["qwen"]))


def test_hash_changes_with_each_field_that_scales_the_update(adapter):
    hashes = [compute_adapter_hash(adapter)]
    for fields in (
        {"use_rslora": True},
        {"lora_alpha": 9},
        {"alpha_pattern": {"q_proj": 1, ".*_proj": 2}},
        {"alpha_pattern": {".*_proj": 2, "q_proj": 1}},
    ):
        update_config(adapter, **fields)
        hashes.append(compute_adapter_hash(adapter))
    update_config(adapter, lora_dropout=0.5, peft_version="9")
    assert len(set(hashes)) == len(hashes)
    assert compute_adapter_hash(adapter) == hashes[-1]
