"""Runs a function in place of a model's output head, so that a loss never needs the full logits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from transformers.utils import ModelOutput

from .families.base import OutputHead
from .families.registry import get_family
from .modules import get_causal_lm, get_output_layer, replace_forward


@contextmanager
def replace_output_head(model: nn.Module, function: Callable[[Tensor, OutputHead], Tensor]) -> Iterator[None]:
    """Make the `logits` of `model` the result of `function(hidden_states, head)` within the context.

    `function` runs inside the head module's call, which is when ZeRO-3 has its weight gathered. The scale and the
    soft cap that the model applies after that module are discarded: they are part of `head`.
    """
    causal_lm = get_causal_lm(model)
    family, module, stock_forward = get_family(causal_lm.config), get_output_layer(causal_lm), causal_lm.forward
    head_outputs: list[Tensor] = []

    def forward(*args: object, **kwargs: object) -> ModelOutput:
        output = stock_forward(*args, **kwargs)
        output.logits = head_outputs.pop()
        return output

    def record_output(_module: nn.Module, _inputs: tuple[Tensor, ...], output: Tensor) -> None:
        head_outputs.append(output)

    with (
        replace_forward(module, lambda hidden: function(hidden, family.get_output_head(causal_lm))),
        # Registered last, so that it records the tensor that carries ZeRO-3's backward hooks.
        module.register_forward_hook(record_output),
        replace_forward(causal_lm, forward),
    ):
        yield
