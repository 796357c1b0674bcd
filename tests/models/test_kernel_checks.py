"""The first-use check of optimized kernels, with faulty stand-ins on a CPU."""

import inspect

import pytest
import torch
from support.models import add_random_adapter, build_branching_sequences, compute_flat_gradient, load_float32_model
from torch.utils.checkpoint import checkpoint
from transformers.models.qwen3_5 import modeling_qwen3_5

from studyhall.core.hardware import Hardware
from studyhall.models import compilation
from studyhall.models.families.qwen3_5 import get_reference_rule
from studyhall.models.kernel_checks import CheckedKernel
from studyhall.training.data.packing import pack_rows
from studyhall.training.losses import compute_cross_entropy
from studyhall.training.memory import MemoryPlan


def raise_compile_error(*_, **__):
    raise RuntimeError("no C compiler was found")


def raise_in_backward(inputs):
    outputs = inputs.sin()
    outputs.register_hook(raise_compile_error)
    return outputs


FAULTY_KERNELS = {
    "wrong output": lambda inputs: inputs.sin() * 1.02,
    "wrong gradient": lambda inputs: inputs.sin().detach() + inputs - inputs.detach(),
    "wrong on long inputs": lambda inputs: torch.cat([inputs[:64].sin(), inputs[64:]]),
    "wrong dtype": lambda inputs: inputs.sin().double(),
    "NaN": lambda inputs: inputs.sin() * torch.nan,
    "compile error": raise_compile_error,
    "backward error": raise_in_backward,
}


@pytest.mark.parametrize("fault", FAULTY_KERNELS)
def test_a_faulty_kernel_is_replaced_by_the_stock_operation_and_reported_once(fault, capsys):
    kernel = CheckedKernel("The sine", FAULTY_KERNELS[fault], torch.sin)
    for row_count in (3, 300, 300):
        inputs = torch.randn(row_count, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
        outputs = checkpoint(kernel, inputs, use_reentrant=False)
        outputs.sum().backward()
        assert torch.equal(outputs, inputs.sin())
        assert torch.equal(inputs.grad, inputs.cos())
    assert capsys.readouterr().err.count("The sine failed its check") == 1


def test_a_correct_kernel_is_checked_once_on_a_bounded_sample_and_then_used(capsys):
    stock_row_counts = []

    def compute_stock(inputs):
        stock_row_counts.append(len(inputs))
        return inputs.sin()

    kernel = CheckedKernel("The sine", lambda inputs: (torch.pi / 2 - inputs).cos(), compute_stock)
    for row_count in (5000, 900):
        inputs = torch.ones(row_count, 8, requires_grad=True)
        checkpoint(kernel, inputs, use_reentrant=False).sum().backward()
        torch.testing.assert_close(inputs.grad, inputs.cos())
    assert stock_row_counts == [200]
    assert not capsys.readouterr().err


def test_out_of_memory_propagates_without_a_fallback():
    def exhaust_memory(_):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        CheckedKernel("The sine", exhaust_memory, torch.sin)(torch.ones(2, 2))


@pytest.mark.parametrize("name", ["torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"])
def test_the_reference_rule_bypasses_the_dispatch_to_flash_linear_attention(name):
    rule = get_reference_rule(getattr(modeling_qwen3_5, name))
    assert (rule.__code__.co_name, rule.__code__.co_filename) == (name, inspect.getfile(modeling_qwen3_5))


def test_a_model_trains_correctly_when_no_kernel_compiles(tiny, monkeypatch, capsys):
    model = add_random_adapter(load_float32_model(tiny["qwen"])).train()
    MemoryPlan(model, Hardware(checkpointing=True)).configure_checkpointing(100)

    def compute_gradient():
        return compute_flat_gradient(
            model,
            sum(
                compute_cross_entropy(model, model, pack).sum() for pack in pack_rows(build_branching_sequences(), 250)
            ),
        )

    expected = compute_gradient()
    monkeypatch.setattr(compilation, "can_fuse", lambda device: True)
    monkeypatch.setattr(torch, "compile", raise_compile_error)
    assert torch.equal(compute_gradient(), expected)
    assert "The compiled Qwen3_5RMSNorm.forward failed its check (RuntimeError: no C" in capsys.readouterr().err
