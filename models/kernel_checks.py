"""Compares an optimized operation with the stock one at first use, and falls back to the stock one on a failure."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from ..core.console import log_info

SAMPLE_LENGTH = 200
"""The check truncates the batch and token dimensions of its inputs to this length, which bounds its memory."""
CHUNK_LENGTH = 64
HALF_PRECISION_TOLERANCE = 0.05
FULL_PRECISION_TOLERANCE = 0.005
ABSOLUTE_TOLERANCE = 1e-5

type KernelOutput = Tensor | Sequence[Tensor]


class KernelMismatchError(Exception):
    """An optimized operation's result differs from the stock operation's by more than rounding."""


class CheckedKernel[*Arguments, Output: KernelOutput]:
    """Calls `optimized` for each input signature on which its outputs and gradients match those of `stock`."""

    def __init__(
        self, name: str, optimized: Callable[[*Arguments], Output], stock: Callable[[*Arguments], Output]
    ) -> None:
        self.name, self._optimized, self._stock = name, optimized, stock
        self._is_verified: dict[Hashable, bool] = {}

    def __call__(self, *arguments: *Arguments) -> Output:
        signature = torch.is_grad_enabled(), *map(_get_signature, arguments)
        try:
            if signature not in self._is_verified:
                self._compare_with_stock(arguments)
                self._is_verified[signature] = True
            if self._is_verified[signature]:
                return self._optimized(*arguments)
        except Exception as error:
            # Out of memory, or checkpointing's signal to stop a recomputation: neither is a kernel failure.
            if isinstance(error, torch.OutOfMemoryError) or type(error).__module__ == "torch.utils.checkpoint":
                raise
            if all(self._is_verified.values()):
                report_fallback(self.name, error)
            self._is_verified[signature] = False
        return self._stock(*arguments)

    def _compare_with_stock(self, arguments: Sequence[object]) -> None:
        dtypes = {argument.dtype for argument in arguments if isinstance(argument, Tensor)}
        is_half = bool(dtypes & {torch.bfloat16, torch.float16}) or torch.is_autocast_enabled("cuda")
        # These hooks shadow activation checkpointing's, whose recomputation would not repeat the check.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor):
            expected, actual = (
                _compute_outputs_and_gradients(function, arguments) for function in (self._stock, self._optimized)
            )
        for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
            check_close(actual_tensor, expected_tensor, is_half)


def check_close(actual: Tensor, expected: Tensor, is_half: bool) -> None:
    """Raise KernelMismatchError unless `actual` equals `expected` up to rounding, in the Euclidean norm."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise KernelMismatchError(
            f"returned {actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}"
        )
    is_finite = expected.detach().isfinite()
    actual, expected = (tensor.detach().float().where(is_finite, 0) for tensor in (actual, expected))
    error, scale = (actual - expected).norm().item(), expected.norm().item()
    tolerance = HALF_PRECISION_TOLERANCE if is_half else FULL_PRECISION_TOLERANCE
    if not error <= tolerance * scale + ABSOLUTE_TOLERANCE * expected.numel() ** 0.5:
        raise KernelMismatchError(f"error {error:.3g} on a result of norm {scale:.3g}, tolerance {tolerance}")


def report_fallback(name: str, error: Exception) -> None:
    reason = str(error).strip().partition("\n")[0][:300]
    log_info(f"{name} failed its check ({type(error).__name__}: {reason}). Using the slower stock operation.")


def _get_signature(argument: object) -> Hashable:
    """Return what selects a kernel variant: dtype, width, gradient, and whether each length is 1 or spans chunks."""
    if not isinstance(argument, Tensor):
        return type(argument)
    length_classes = tuple((length > 1) + (length > CHUNK_LENGTH) for length in argument.shape[:-1])
    return argument.dtype, argument.requires_grad, length_classes, argument.shape[-1:]


def _compute_outputs_and_gradients(function: Callable[..., KernelOutput], arguments: Sequence[object]) -> list[Tensor]:
    """Return the outputs of `function` on truncated copies of `arguments`, then the gradients of those copies."""
    samples = [_truncate_tensor(argument) if isinstance(argument, Tensor) else argument for argument in arguments]
    result = function(*samples)
    outputs = [result] if isinstance(result, Tensor) else list(result)
    inputs = [sample for sample in samples if isinstance(sample, Tensor) and sample.requires_grad]
    differentiable = [output for output in outputs if output.requires_grad]
    if not inputs or not differentiable:
        return outputs
    generator = torch.Generator(outputs[0].device).manual_seed(0)
    grad_outputs = [output.new_empty(output.shape).normal_(generator=generator) for output in differentiable]
    return [*outputs, *torch.autograd.grad(differentiable, inputs, grad_outputs, materialize_grads=True)]


def _truncate_tensor(tensor: Tensor) -> Tensor:
    sample = tensor.detach()[(slice(SAMPLE_LENGTH),) * (tensor.ndim - 1)].clone()
    return sample.requires_grad_(tensor.requires_grad)
