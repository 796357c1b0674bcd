"""A LoRA layer whose two branches are summed inside the matrix products, not in extra passes over the activations."""

from functools import partial
from typing import Protocol

import torch
import torch.nn.functional as F
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

from ..modules import set_forward


def get_fusable_layers(model: nn.Module) -> list[LoraLinear]:
    """Return the LoRA layers on an exact `nn.Linear`. A subclass may scale, transpose or dequantize its weight."""
    return [
        module for module in model.modules() if isinstance(module, LoraLinear) and type(module.base_layer) is nn.Linear
    ]


def get_layer_weights(layer: LoraLinear) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """Return the base weight, the base bias, and the factors A and B of a fusable `layer`."""
    base, lora_a, lora_b = layer.base_layer, layer.lora_A["default"], layer.lora_B["default"]
    assert isinstance(base, nn.Linear) and isinstance(lora_a, nn.Linear) and isinstance(lora_b, nn.Linear)
    return base.weight, base.bias, lora_a.weight, lora_b.weight


def fuse_lora(model: nn.Module) -> None:
    for layer in get_fusable_layers(model):
        set_forward(layer, partial(_run_fused_forward, layer))


def _run_fused_forward(layer: LoraLinear, inputs: Tensor) -> Tensor:
    weight, bias, lora_a, lora_b = get_layer_weights(layer)
    # ZeRO-3 gathers a weight only for its own module's call.
    if layer.disable_adapters or hasattr(weight, "ds_id"):
        return LoraLinear.forward(layer, inputs)
    lora_a, lora_b = lora_a.to(weight.dtype), lora_b.to(weight.dtype)
    flat_inputs = inputs.to(weight.dtype).flatten(0, -2)
    output = _FusedLoraFunction.apply(flat_inputs, weight, bias, lora_a, lora_b, layer.scaling["default"])
    return output.unflatten(0, inputs.shape[:-1])


class _FunctionContext(Protocol):
    scale: float
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _FusedLoraFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _FunctionContext,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        lora_a: Tensor,
        lora_b: Tensor,
        scale: float,
    ) -> Tensor:
        low_rank = F.linear(inputs, lora_a).mul_(scale)
        ctx.save_for_backward(inputs, weight, lora_a, lora_b, low_rank)
        ctx.scale = scale
        # The small product first: the large one then adds it at no cost, and the sum is rounded only once.
        return F.linear(low_rank, lora_b, bias).addmm_(inputs, weight.T)

    @staticmethod
    def backward(ctx: _FunctionContext, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, lora_a, lora_b, low_rank = ctx.saved_tensors
        grad_output = grad_outputs[0].contiguous()
        grad_low_rank = (grad_output @ lora_b).mul_(ctx.scale)
        grad_input = (grad_low_rank @ lora_a).addmm_(grad_output, weight) if ctx.needs_input_grad[0] else None
        return grad_input, None, None, grad_low_rank.T @ inputs, grad_output.T @ low_rank, None
