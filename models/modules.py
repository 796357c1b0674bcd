"""Finds and temporarily replaces parts of a transformers model of any architecture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.pytorch_utils import Conv1D
from transformers.utils import ModelOutput

from ..core.errors import ModelError


def get_causal_lm(model: nn.Module) -> PreTrainedModel:
    """Return the transformers model inside a PEFT or distributed wrapper, or `model` itself."""
    return next(module for module in model.modules() if isinstance(module, PreTrainedModel))


def get_output_layer(model: PreTrainedModel) -> nn.Linear:
    layer = model.get_output_embeddings()
    if not isinstance(layer, nn.Linear):
        raise ModelError(f"The output head of the '{model.config.model_type}' model is not a linear layer.")
    return layer


def get_decoder_layers(model: PreTrainedModel) -> nn.ModuleList:
    """Return the list of decoder layers, under any attribute name."""
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == model.config.num_hidden_layers:
            return module
    raise ModelError(f"The '{model.config.model_type}' model has no list of num_hidden_layers decoder layers.")


def get_linear_shape(module: nn.Module | None) -> tuple[int, int] | None:
    """Return the output and input widths of `module`, or None if it is not a linear layer."""
    if isinstance(module, Conv1D):
        return module.nf, module.nx
    output_width, input_width = (getattr(module, name, None) for name in ("out_features", "in_features"))
    return None if output_width is None or input_width is None else (output_width, input_width)


@torch.no_grad()
def extract_text_model(multimodal_model: PreTrainedModel) -> PreTrainedModel:
    """Return a text-only causal LM made of the decoder and head of `multimodal_model`, checked to give its logits."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(multimodal_model.config.get_text_config(), trust_remote_code=False)
    decoder, name = multimodal_model.get_decoder(), multimodal_model.name_or_path
    if type(decoder) is type(model):
        model = decoder
    elif type(decoder) is type(model.base_model):
        setattr(model, model.base_model_prefix, decoder)
        model.set_output_embeddings(multimodal_model.get_output_embeddings())
    model.name_or_path = model.config.name_or_path = name
    inputs = {"input_ids": torch.arange(4, device=multimodal_model.device)[None], "use_cache": False}
    has_all_weights = not any(weight.is_meta for weight in model.parameters())
    if not has_all_weights or not torch.allclose(model.eval()(**inputs).logits, multimodal_model(**inputs).logits):
        raise ModelError(f"The text layers of {name} don't reproduce its logits as a {type(model).__name__}.")
    return model


def set_forward(module: nn.Module, forward: Callable[..., Tensor | ModelOutput]) -> None:
    """Make `forward` the forward method of this instance. Its hooks still run."""
    module.forward = forward


@contextmanager
def replace_forward(module: nn.Module, forward: Callable[..., Tensor | ModelOutput]) -> Iterator[None]:
    """Apply `set_forward` within the context."""
    previous_forward = vars(module).get("forward")
    set_forward(module, forward)
    try:
        yield
    finally:
        del module.forward
        if previous_forward:
            module.forward = previous_forward


@contextmanager
def disable_dropout(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode within the context."""
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)
