"""On a GPU, runs each chain of elementwise work between two matrix products as one compiled kernel."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .kernel_checks import CheckedKernel, KernelOutput

MAX_COMPILED_VARIANTS = 64
"""Per function. Each width, dtype and `requires_grad` is a variant, and further variants run uncompiled."""


class GatedMlp(NamedTuple):
    """The attribute names of an MLP class that computes `output(activation(gate) * values)`."""

    class_name: str
    input_projections: tuple[str, ...] = ("gate_proj", "up_proj")
    """Two projections, or a fused one whose output is the gate and then the values."""
    output_projection: str = "down_proj"
    activation: str = "act_fn"


@cache
def can_fuse(device: torch.device) -> bool:
    return device.type == "cuda" and importlib.util.find_spec("triton") is not None


def compile_on_cuda[*Arguments, Output: KernelOutput](
    function: Callable[[*Arguments], Output],
) -> Callable[[*Arguments], Output]:
    """Return `function`, compiled at first use for CUDA tensors. All calls for one `function` share the result."""
    return _build_dispatcher(function)


@cache
def _build_dispatcher[*Arguments, Output: KernelOutput](
    function: Callable[[*Arguments], Output],
) -> Callable[[*Arguments], Output]:
    get_compiled = cache(lambda: _compile_function(function))
    kernel = CheckedKernel(
        f"The compiled {function.__qualname__}", lambda *arguments: get_compiled()(*arguments), function
    )

    @wraps(function)
    def dispatch_call(*arguments: *Arguments) -> Output:
        device = next(argument.device for argument in arguments if isinstance(argument, Tensor))
        return (kernel if can_fuse(device) else function)(*arguments)

    return dispatch_call


def fuse_elementwise(model: nn.Module, gated_mlps: Sequence[GatedMlp]) -> None:
    """Compile each RMS norm's own forward method, and the activation of each MLP that `gated_mlps` describes."""
    mlp_by_class_name = {mlp.class_name: mlp for mlp in gated_mlps}
    for module in model.modules():
        if "RMSNorm" in type(module).__name__:
            module.forward = partial(compile_on_cuda(type(module).forward), module)
        elif mlp := mlp_by_class_name.get(type(module).__name__):
            module.forward = partial(_run_gated_mlp, module, mlp)


def _compile_function[**Parameters, Output](function: Callable[Parameters, Output]) -> Callable[Parameters, Output]:
    torch.compiler.config.recompile_limit = max(torch.compiler.config.recompile_limit, MAX_COMPILED_VARIANTS)
    return torch.compile(function, dynamic=True)


def _run_gated_mlp(module: nn.Module, mlp: GatedMlp, hidden: Tensor) -> Tensor:
    projections = [getattr(module, name)(hidden) for name in mlp.input_projections]
    apply_gate = _apply_gate if len(projections) == 2 else _apply_fused_gate
    return getattr(module, mlp.output_projection)(apply_gate(getattr(module, mlp.activation), *projections))


@compile_on_cuda
def _apply_fused_gate(activation: Callable[[Tensor], Tensor], projection: Tensor) -> Tensor:
    gate, values = projection.chunk(2, -1)
    return activation(gate) * values


@compile_on_cuda
def _apply_gate(activation: Callable[[Tensor], Tensor], gate: Tensor, values: Tensor) -> Tensor:
    return activation(gate) * values
