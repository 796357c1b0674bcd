import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.models import (
    add_random_adapter,
    build_branching_sequences,
    compute_flat_gradient,
    compute_reference_logprobs,
    load_float32_model,
)
from torch.utils._python_dispatch import TorchDispatchMode

from studyhall.core.hardware import Hardware
from studyhall.models.lora.fused_layer import fuse_lora
from studyhall.training import losses
from studyhall.training.data.packing import pack_rows
from studyhall.training.data.tokenization import create_completion_sequence, create_sequence
from studyhall.training.losses import compute_cross_entropy, compute_reverse_kl
from studyhall.training.memory import MemoryPlan

for_each_model = pytest.mark.parametrize("name", ["llama", "qwen"])


def assert_same_loss_and_gradient(model, plain_loss, fast_loss, checkpointing):
    expected = compute_flat_gradient(model, plain_loss)
    fuse_lora(model)
    MemoryPlan(model, Hardware(checkpointing=checkpointing)).configure_checkpointing(100)
    loss = sum(fast_loss(model.train(), pack).sum() for pack in pack_rows(build_branching_sequences(), 250))
    assert loss.item() == pytest.approx(plain_loss.item(), rel=1e-4)
    assert (compute_flat_gradient(model, loss) - expected).norm() < 1e-4 * expected.norm()


@for_each_model
@pytest.mark.parametrize("checkpointing", [False, True])
def test_packed_cross_entropy_has_the_plain_loss_and_gradient(tiny, name, checkpointing, monkeypatch):
    monkeypatch.setitem(losses.CHUNK_LOGITS, "cpu", 20_000)
    model = add_random_adapter(load_float32_model(tiny[name]))
    targets = [
        (compute_reference_logprobs(model, row), torch.tensor(row.ids[row.mask]).long())
        for row in build_branching_sequences()
    ]
    compute_unpacked_gradient = sum(torch.nn.functional.nll_loss(*pair, reduction="sum") for pair in targets)
    assert_same_loss_and_gradient(
        model, compute_unpacked_gradient, lambda model, pack: compute_cross_entropy(model, model, pack), checkpointing
    )


@for_each_model
@pytest.mark.parametrize("named_teacher", [False, True])
def test_distillation_is_reverse_kl_in_loss_and_gradient(tiny, name, named_teacher, monkeypatch):
    monkeypatch.setitem(losses.CHUNK_LOGITS, "cpu", 20_000)
    model, teacher = add_random_adapter(load_float32_model(tiny[name])), load_float32_model(tiny[name])
    if named_teacher:
        teacher.lm_head.weight.data *= 2
    pairs = [
        (compute_reference_logprobs(model, row), compute_reference_logprobs(teacher, row).detach())
        for row in build_branching_sequences()
    ]
    reverse = sum((student.exp() * (student - teacher_log_probs)).sum() for student, teacher_log_probs in pairs)
    forward = sum(
        (teacher_log_probs.exp() * (teacher_log_probs - student)).sum() for student, teacher_log_probs in pairs
    )
    assert abs(reverse - forward) > 1e-3 * reverse
    assert_same_loss_and_gradient(
        model, reverse, lambda m, pack: compute_reverse_kl(m, m, pack, teacher if named_teacher else None), True
    )


@for_each_model
def test_in_bfloat16_the_packed_gradient_is_as_near_to_float32_as_the_plain_one(tiny, name):
    def compute_unpacked_gradient(model):
        rows = (
            (compute_reference_logprobs(model, row), torch.tensor(row.ids[row.mask]).long())
            for row in build_branching_sequences()
        )
        return compute_flat_gradient(model, sum(torch.nn.functional.nll_loss(*pair, reduction="sum") for pair in rows))

    exact, rounded = (
        add_random_adapter(load_float32_model(tiny[name]).to(dtype)) for dtype in (torch.float32, torch.bfloat16)
    )
    rounded.load_state_dict(exact.state_dict())
    truth, stock = compute_unpacked_gradient(exact), compute_unpacked_gradient(rounded)
    fuse_lora(rounded)
    packed = compute_flat_gradient(
        rounded,
        sum(compute_cross_entropy(rounded, rounded, p).sum() for p in pack_rows(build_branching_sequences(), 250)),
    )
    assert (packed - truth).norm() < 1.5 * (stock - truth).norm()


@for_each_model
def test_changing_one_sample_does_not_move_the_others(tiny, name):
    model = add_random_adapter(load_float32_model(tiny[name])).train()

    def compute_other_losses(first):
        (pack,) = pack_rows([create_completion_sequence([20], first, "changed"), *build_branching_sequences()], 10**4)
        return compute_cross_entropy(model, model, pack)[pack.sources != "changed"]

    torch.testing.assert_close(compute_other_losses([50] * 9), compute_other_losses([400] * 9), atol=1e-6, rtol=0)


def test_no_tensor_grows_with_tokens_times_vocabulary(tiny):
    model = load_float32_model(tiny["llama"])
    model.lm_head = torch.nn.Linear(32, 248_320, bias=False)
    model = add_random_adapter(model)

    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.elements = max(self.elements, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    (pack,) = pack_rows([create_completion_sequence([20], [21] * 1000, "")], 8192)
    with Largest() as largest:
        compute_cross_entropy(model, model, pack).sum().backward()
    assert 248_320 < largest.elements <= losses.CHUNK_LOGITS["cpu"]


segment_lists = st.lists(st.sampled_from([[1], [2], [256], [3] * 30, [257] * 13]), min_size=2, max_size=6)


@given(st.lists(segment_lists, min_size=1, max_size=12), st.integers(2, 300), st.randoms())
def test_each_target_is_packed_once_behind_its_own_prefix(shapes, limit, rng):
    lists = [[id_ for segment in shape for id_ in segment] for shape in shapes]
    rows = [
        create_sequence(ids, [False, *(rng.random() < 0.5 for _ in ids[1:])], str(index))
        for index, ids in enumerate(lists)
    ]
    packed_targets = []
    for pack in pack_rows(rows, limit):
        prefixes = {-1: []}
        for node_index, (start, length, parent) in enumerate(pack.nodes):
            prefixes[node_index] = prefixes[parent] + pack.ids[start : start + length].tolist()
        owners = np.repeat(range(len(pack.nodes)), [node.length for node in pack.nodes])
        for index, target, source in zip(pack.logit_indices, pack.targets, pack.sources, strict=True):
            packed_targets.append((source, [*prefixes[owners[index]][: pack.positions[index] + 1], target]))
    assert sorted(packed_targets) == sorted(
        (row.source, row.ids[: position + 1].tolist()) for row in rows for position in np.flatnonzero(row.mask)
    )
