"""Writes a run's result in the forms that other programs load."""

import shlex
from pathlib import Path

from ..core.errors import ConfigError
from ..core.io import write_atomically
from ..models.families.module_names import convert_to_text_only_name
from ..models.lora.adapter import iter_lora_factors, write_servable
from ..models.lora.adapter_config import read_adapter
from ..models.pretrained import PretrainedModelRef
from .vllm import get_serve_options
from .vllm_plan import get_max_lora_rank


def export_adapter(adapter: Path, model: PretrainedModelRef, target: Path) -> str:
    """Write `adapter` to `target` for vLLM, and return the command that serves it."""
    rank = get_max_lora_rank(read_adapter(adapter).rank)
    if not _is_written(target):
        write_servable(adapter, model, target)
    revision = ["--revision", model.revision] if model.hub_revision else []
    lora = ["--enable-lora", "--max-lora-rank", str(rank), "--lora-modules", f"expert={target}"]
    return shlex.join(["vllm", "serve", model.name, *revision, "--host", "127.0.0.1", *lora, *get_serve_options(model)])


def export_merged(adapter: Path, model: PretrainedModelRef, target: Path) -> str:
    """Write the merged model in the base's class, vision tower included, and return the command that serves it."""
    if not _is_written(target):
        _merge(adapter, model, target)
    return shlex.join(["vllm", "serve", str(target), "--host", "127.0.0.1", *get_serve_options(model)])


def _is_written(target: Path) -> bool:
    return target.exists() and any(target.iterdir())


def _merge(adapter: Path, model: PretrainedModelRef, target: Path) -> None:
    import torch
    import transformers
    from transformers.pytorch_utils import Conv1D

    if model.is_quantized:
        raise ConfigError(f"{model.name} has a quantization_config, so an adapter can't be merged. Omit --merged.")
    loader = transformers.AutoModelForImageTextToText if model.is_multimodal else transformers.AutoModelForCausalLM
    full_model = loader.from_pretrained(
        model.name, revision=model.hub_revision, use_safetensors=True, trust_remote_code=False, use_kernels=False
    )
    modules = {convert_to_text_only_name(name): module for name, module in full_model.named_modules()}
    with torch.no_grad():
        for name, lora_a, lora_b in iter_lora_factors(adapter, scale=1):
            weight = modules[name].get_parameter("weight")
            weight = weight.T if isinstance(modules[name], Conv1D) else weight
            weight.copy_(weight.float() + lora_b @ lora_a)
    with write_atomically(target) as temporary_path:
        full_model.save_pretrained(temporary_path)
        model.tokenizer.save_pretrained(temporary_path)
        for file in model.get_processor_files():
            (temporary_path / file.name).write_bytes(file.read_bytes())
