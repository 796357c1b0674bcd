"""The plain path: any causal LM through its stock forward pass, one sequence at a time."""

import inspect

from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel

from .modules import get_causal_lm


def prepare_plain_model(model: PreTrainedModel) -> None:
    """Configure `model` for exact attention, and for sampling that only the request controls."""
    if getattr(model.config, "attn_logit_softcapping", None):
        # PyTorch's fused attention has no soft cap.
        model.set_attn_implementation("eager")
    # `generate` would otherwise apply the checkpoint's penalties and stop tokens.
    model.generation_config = GenerationConfig()


def compute_plain_logits(model: nn.Module, unwrapped_model: nn.Module, ids: Tensor, indices: Tensor) -> Tensor:
    """Return the [indices, vocabulary] logits of the sequence `ids`. `model` may wrap `unwrapped_model`."""
    if "logits_to_keep" in inspect.signature(get_causal_lm(unwrapped_model).forward).parameters:
        return model(input_ids=ids[None], use_cache=False, logits_to_keep=indices).logits[0]
    return model(input_ids=ids[None], use_cache=False).logits[0, indices]
