"""Creates trainable LoRA layers, and attaches and detaches stored adapters without changing base weights."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from transformers import PreTrainedModel, set_seed

from ...core.errors import ModelError
from ...recipes.schema import AdapterConfig
from ..families.registry import get_family
from ..modules import replace_forward
from .adapter import check_adapter_shapes, iter_lora_factors
from .adapter_config import read_adapter
from .fused_layer import get_fusable_layers, get_layer_weights


def create_trainable_model(
    base: PreTrainedModel, config: AdapterConfig, seed: int, revision: str | None, start_adapter: Path | None
) -> PeftModel:
    """Return `base` with a plain LoRA on the modules that its family targets.

    The new adapter computes the same update as `start_adapter`, if given. `revision` is the base's hub commit.
    """
    target_names = set(get_family(base.config).get_lora_targets(base))
    targets = sorted({name.rpartition(".")[2] for name in target_names})
    # PEFT matches by suffix, so a short name is usable only if no other module has it.
    if any(name.rpartition(".")[2] in targets and name not in target_names for name, _ in base.named_modules()):
        targets = sorted(target_names)
    alpha = int(config.alpha) if float(config.alpha).is_integer() else config.alpha
    set_seed(seed)
    peft_config = _create_lora_config(config.rank, alpha, targets, task_type="CAUSAL_LM")
    model = get_peft_model(base, peft_config, revision=revision)
    assert isinstance(model, PeftModel)
    if start_adapter:
        load_weights(model, start_adapter)
    return model


def _create_lora_config(
    rank: int, alpha: float, target_modules: list[str], task_type: str | None = None, inference_mode: bool = False
) -> LoraConfig:
    # PEFT annotates `lora_alpha` as an integer, and accepts any number.
    lora_alpha: Any = alpha
    return LoraConfig(
        r=rank, lora_alpha=lora_alpha, target_modules=target_modules, task_type=task_type, inference_mode=inference_mode
    )


@torch.no_grad()
def load_weights(model: PeftModel, adapter: Path) -> None:
    """Copy the update of `adapter` into the newly initialized plain LoRA of the PEFT `model`.

    A difference in scale is folded into B. Ranks and modules that `adapter` lacks keep their random A and
    zero B, so they add nothing to the output and remain trainable.
    """
    base, config = model.get_base_model(), model.peft_config["default"]
    assert isinstance(config, LoraConfig)
    check_adapter_shapes(adapter, base)
    for name, lora_a, lora_b in iter_lora_factors(adapter, config.lora_alpha / config.r):
        layer, rank = base.get_submodule(name), len(lora_a)
        if not hasattr(layer, "lora_A"):
            raise ModelError(f"The adapter {adapter} updates {name}, which is not a LoRA target in this model.")
        layer.get_parameter("lora_A.default.weight")[:rank].copy_(lora_a)
        layer.get_parameter("lora_B.default.weight")[:, :rank].copy_(lora_b)


@contextmanager
def attach_adapter(model: PreTrainedModel, adapter: Path) -> Iterator[PeftModel]:
    """Apply `adapter` to `model` within the context. PEFT never sees the stored config, so no base weight changes."""
    spec = read_adapter(adapter)
    check_adapter_shapes(adapter, model)
    config = _create_lora_config(spec.rank, spec.alpha, list(spec.updates), inference_mode=True)
    peft_model = PeftModel(model, config).eval()
    try:
        load_weights(peft_model, adapter)
        yield peft_model
    finally:
        peft_model.unload()


@contextmanager
def enable_inference_lora(model: nn.Module) -> Iterator[None]:
    """Give each LoRA layer its fastest form for inference within the context. The base weights don't change."""
    with ExitStack() as stack:
        with torch.no_grad():
            for layer in get_fusable_layers(model):
                stack.enter_context(replace_forward(layer, _build_inference_forward(layer)))
        yield


def _build_inference_forward(layer: LoraLinear) -> Callable[[Tensor], Tensor]:
    weight, bias, lora_a, lora_b = get_layer_weights(layer)
    lora_b = lora_b * layer.scaling["default"]
    # Merged only here: bfloat16 would round the update away, and a GPU has no memory for a second copy.
    if weight.dtype == torch.float32 and weight.device.type == "cpu":
        return partial(F.linear, weight=torch.addmm(weight, lora_b, lora_a), bias=bias)
    lora_a, lora_b = lora_a.to(weight.dtype), lora_b.to(weight.dtype)

    def forward(inputs: Tensor) -> Tensor:
        flat_inputs = inputs.flatten(0, -2)
        return (
            F.linear(F.linear(flat_inputs, lora_a), lora_b, bias)
            .addmm_(flat_inputs, weight.T)
            .unflatten(0, inputs.shape[:-1])
        )

    return forward
