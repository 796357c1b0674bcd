"""Per-token losses. The packed path computes them inside the output head in chunks, so full logits never exist.

In each function, `model` is the one that is called, and may be a distributed wrapper around `unwrapped_model`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..models.compilation import compile_on_cuda
from ..models.families.base import OutputHead
from ..models.families.registry import get_family, uses_plain_path
from ..models.modules import disable_dropout
from ..models.output_head import replace_output_head
from ..models.plain import compute_plain_logits
from .data.packing import PackedBatch
from .data.prefix_tree import PackInputs, build_model_inputs

CHUNK_LOGITS = {"cpu": 2**24, "cuda": 2**28}
ChunkLoss = Callable[[Tensor, slice, OutputHead | None], tuple[Tensor, Tensor]]
"""Maps a chunk's logits, its rows and the head (None on the plain path) to its losses and their logit gradients."""


def compute_cross_entropy(model: nn.Module, unwrapped_model: PeftModel, pack: PackedBatch) -> Tensor:
    targets = torch.as_tensor(pack.targets, device=unwrapped_model.device)[:, None]

    def compute_chunk_loss(logits: Tensor, rows: slice, head: OutputHead | None) -> tuple[Tensor, Tensor]:
        losses, probabilities = _compute_nll(logits, targets[rows])
        return losses[:, 0], probabilities.scatter_(1, targets[rows], (-losses).expm1().to(logits.dtype))

    return _compute_losses(model, unwrapped_model, pack, compute_chunk_loss)


def compute_policy_loss(model: nn.Module, unwrapped_model: PeftModel, pack: PackedBatch) -> Tensor:
    """Return the cross-entropy of each target times the weight of its sequence."""
    return compute_cross_entropy(model, unwrapped_model, pack) * torch.as_tensor(
        pack.weights, device=unwrapped_model.device
    )


def compute_reverse_kl(
    model: nn.Module, unwrapped_model: PeftModel, pack: PackedBatch, teacher: PreTrainedModel | None = None
) -> Tensor:
    """Return KL(student || teacher) over the vocabulary. The default `teacher` is the model without its adapter."""
    teacher_model, teacher_pack = teacher or unwrapped_model, pack.for_teacher or pack
    is_teacher_plain = uses_plain_path(teacher_model.config)
    inputs = None if is_teacher_plain else build_model_inputs(teacher_pack, unwrapped_model.device)
    # The teacher goes first: recomputed activations must find the adapter on.
    with torch.no_grad(), nullcontext() if teacher else unwrapped_model.disable_adapter():
        if inputs is None:
            with disable_dropout(teacher_model):
                teacher_outputs = _compute_pack_logits(teacher_model, teacher_model, teacher_pack)
        else:
            with replace_output_head(teacher_model, lambda hidden, _: hidden):
                teacher_outputs = teacher_model(**inputs).logits[0]

    def compute_chunk_loss(logits: Tensor, rows: slice, head: OutputHead | None) -> tuple[Tensor, Tensor]:
        if is_teacher_plain:
            return _compute_reverse_kl(logits, teacher_outputs[rows])
        teacher_head = get_family(teacher.config).get_output_head(teacher) if teacher else head
        assert teacher_head is not None
        return _compute_reverse_kl(logits, teacher_head.compute_logits(teacher_outputs[rows]))

    return _compute_losses(model, unwrapped_model, pack, compute_chunk_loss, None if pack.for_teacher else inputs)


@compile_on_cuda
def _compute_nll(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    return -log_probs.gather(1, targets), log_probs.exp_().to(logits.dtype)


@compile_on_cuda
def _compute_reverse_kl(logits: Tensor, teacher_logits: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    log_ratios = teacher_logits.log_softmax(-1, dtype=torch.float32).neg_().add_(log_probs)
    probabilities = log_probs.exp_()
    losses = log_ratios.mul_(probabilities).sum(1)
    return losses, log_ratios.addcmul_(probabilities, losses[:, None], value=-1).to(logits.dtype)


def _compute_losses(
    model: nn.Module,
    unwrapped_model: PeftModel,
    pack: PackedBatch,
    chunk_loss: ChunkLoss,
    inputs: PackInputs | None = None,
) -> Tensor:
    """Apply `chunk_loss` to every target of `pack`. `inputs` are its model inputs, if they are already built."""
    if uses_plain_path(unwrapped_model.config):
        return _ChunkedLoss.apply(_compute_pack_logits(model, unwrapped_model, pack), None, chunk_loss)
    with replace_output_head(unwrapped_model, lambda hidden, head: _ChunkedLoss.apply(hidden[0], head, chunk_loss)):
        return model(**(inputs or build_model_inputs(pack, unwrapped_model.device))).logits


def _compute_pack_logits(model: nn.Module, unwrapped_model: PeftModel | PreTrainedModel, pack: PackedBatch) -> Tensor:
    """Return the logits that predict the targets of `pack`, from one stock forward pass per sequence."""
    logits = []
    for sequence in pack.sequences:
        ids = torch.tensor(sequence.ids, dtype=torch.long, device=unwrapped_model.device)
        indices = torch.as_tensor(sequence.mask[1:].nonzero()[0], device=unwrapped_model.device)
        logits.append(compute_plain_logits(model, unwrapped_model, ids, indices))
    return torch.cat(logits) if len(logits) > 1 else logits[0]


class _ChunkedLoss(torch.autograd.Function):
    """Takes hidden states, or logits if `head` is None. The head is frozen, so backward needs only their gradient."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, head: OutputHead | None, chunk_loss: ChunkLoss) -> Tensor:
        losses, gradient = inputs.new_empty(len(inputs), dtype=torch.float32), torch.empty_like(inputs)
        chunk_size = max(1, CHUNK_LOGITS[inputs.device.type] // (len(head.weight) if head else inputs.shape[1]))
        for start in range(0, len(inputs), chunk_size):
            rows = slice(start, start + chunk_size)
            logits = head.compute_logits(inputs[rows]) if head else inputs[rows].detach()
            losses[rows], logit_gradient = chunk_loss(logits, rows, head)
            if ctx.needs_input_grad[0]:
                gradient[rows] = head.compute_hidden_gradient(logits, logit_gradient) if head else logit_gradient
        ctx.save_for_backward(gradient)
        return losses

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = ctx.saved_tensors
        return (gradient * upstream[0][:, None]).to(gradient.dtype), None, None
