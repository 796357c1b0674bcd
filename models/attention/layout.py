"""Lets a transformers model run on one flat row of tokens that belong to many sequences.

Only attention and recurrent layers mix tokens, so only they depend on the token order, which an
`AttentionLayout` defines. Training uses a prefix tree, and generation uses cache slots.
"""

from typing import Any, Protocol, TypedDict

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ...core.errors import ModelError
from ..families.registry import get_family, uses_plain_path
from ..plain import prepare_plain_model

_IMPLEMENTATION_NAME = "studyhall"
_IRRELEVANT_OPTIONS = frozenset({"position_ids", "use_cache", "return_dict", "output_router_logits"})
"""Arguments of a model's forward method that reach the attention function and don't affect its result."""


class RecurrentLayer(Protocol):
    """A linear-attention layer: a short causal convolution, then a recurrent state."""

    layer_idx: int

    @property
    def conv_history_length(self) -> int: ...

    @property
    def state_shape(self) -> tuple[int, ...]: ...

    def apply_delta_rule(self, window: Tensor, gates: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]: ...


class AttentionLayout(Protocol):
    def compute_attention(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, sliding_window: int | None
    ) -> Tensor:
        """Attend over [tokens, heads, width]. A token sees the last `sliding_window` tokens, itself included."""
        ...

    def compute_linear_attention(self, layer: RecurrentLayer, inputs: Tensor, gates: Tensor) -> Tensor:
        """Run `layer.apply_delta_rule` over each sequence. Inputs and output are [tokens, ...]."""
        ...


class FlatInputs(TypedDict):
    """The keyword arguments of a prepared model's forward method."""

    input_ids: Tensor
    position_ids: Tensor
    attention_mask: Tensor
    use_cache: bool
    layout: AttentionLayout


def prepare_model(model: PreTrainedModel) -> None:
    """Make `model` accept `layout=`, unless it takes the plain path. Without a layout its output is unchanged."""
    if uses_plain_path(model.config):
        prepare_plain_model(model)
        return
    AttentionInterface.register(_IMPLEMENTATION_NAME, _dispatch_attention)
    AttentionMaskInterface.register(_IMPLEMENTATION_NAME, sdpa_mask)
    model.set_attn_implementation(_IMPLEMENTATION_NAME)
    get_family(model.config).prepare_model(model)


def build_flat_inputs(ids: Tensor, positions: Tensor, layout: AttentionLayout) -> FlatInputs:
    # Any four-dimensional mask stops transformers from building a causal mask.
    unused_mask = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=ids.device)
    return {
        "input_ids": ids[None],
        "position_ids": positions[None],
        "attention_mask": unused_mask,
        "use_cache": False,
        "layout": layout,
    }


def _dispatch_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    layout: AttentionLayout | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if layout is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    scale, sliding_window = options.pop("scaling"), options.pop("sliding_window", None)
    for name, option in options.items():
        if name not in _IRRELEVANT_OPTIONS and (isinstance(option, Tensor) or option):
            raise ModelError(
                f"{type(module).__name__} passes the attention option '{name}', which packed attention doesn't "
                "implement. Its family's get_plain_path_reason must return a reason for this config."
            )
    query, key, value = (tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
    layer_index = module.layer_idx
    assert isinstance(layer_index, int)
    return layout.compute_attention(layer_index, query, key, value, scale, sliding_window)[None], None
