import numpy as np
import pytest
import torch
from datasets import Dataset
from support.models import (
    add_random_adapter,
    build_branching_sequences,
    compute_flat_gradient,
    compute_reference_logprobs,
    load_float32_model,
)
from trl import GRPOConfig, GRPOTrainer

from studyhall.environments.base import Score
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.stages import RLConfig
from studyhall.training.data.packing import pack_rows
from studyhall.training.losses import compute_policy_loss, compute_reverse_kl
from studyhall.training.objectives.policy_gradient import compute_advantages, compute_reward

parametrize_models = pytest.mark.parametrize("name", ["llama", "qwen"])


@parametrize_models
def test_policy_gradient_matches_trl_grpo(tiny, name, tmp_path):
    model, rows = add_random_adapter(load_float32_model(tiny[name])), build_branching_sequences()
    rows = [row._replace(weight=weight) for row, weight in zip(rows, compute_advantages(range(len(rows))), strict=True)]
    target_count = sum(row.mask.sum() for row in rows)
    actual_gradient = compute_flat_gradient(
        model, sum(compute_policy_loss(model, model, pack).sum() for pack in pack_rows(rows, 250)) / target_count
    )

    args = GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, report_to="none", activation_checkpointing=False)
    dataset, tokenizer = Dataset.from_dict({"prompt": ["?"] * 8}), PretrainedModelRef.resolve_name(tiny[name]).tokenizer
    trainer = GRPOTrainer(model, lambda **_: [], args, dataset, processing_class=tokenizer)
    trainer.current_gradient_accumulation_steps, loss = 1, 0
    for row in rows:
        inputs = {"advantages": torch.tensor([row.weight]).float(), "num_items_in_batch": torch.tensor(target_count)}
        for part, ids in (("prompt", row.ids[~row.mask]), ("completion", row.ids[row.mask])):
            inputs |= {f"{part}_ids": torch.tensor(ids[None]).long(), f"{part}_mask": torch.ones(1, len(ids)).long()}
        loss += trainer._compute_loss(model.train(), inputs)
    assert (compute_flat_gradient(model, loss) - actual_gradient).norm() < 1e-3 * actual_gradient.norm()


@parametrize_models
def test_context_distillation_uses_the_teacher_prompt_for_each_token(tiny, name):
    model, rows = add_random_adapter(load_float32_model(tiny[name])), build_branching_sequences()
    teacher_prompts = [
        np.arange(500 - 9 * index, 520, dtype=np.int32) if index % 3 else None for index in range(len(rows))
    ]
    rows = [
        row._replace(teacher_prompt=teacher_prompt) for row, teacher_prompt in zip(rows, teacher_prompts, strict=True)
    ]
    with torch.no_grad(), model.disable_adapter():
        teacher_logprobs = [compute_reference_logprobs(model, row.build_teacher_sequence()) for row in rows]
    student_logprobs = [compute_reference_logprobs(model, row) for row in rows]
    reference_loss = sum(
        (student.exp() * (student - teacher)).sum()
        for student, teacher in zip(student_logprobs, teacher_logprobs, strict=True)
    )
    packed_loss = sum(compute_reverse_kl(model, model, pack).sum() for pack in pack_rows(rows, 300))
    assert packed_loss.item() == pytest.approx(reference_loss.item(), rel=1e-4)
    expected = compute_flat_gradient(model, reference_loss)
    assert (compute_flat_gradient(model, packed_loss) - expected).norm() < 1e-4 * expected.norm()


def test_reward_ranks_by_correctness_then_citation_then_length():
    ranked = [
        (Score(1, "pass", read_source=True, cited_source=True), 50),
        (Score(1, "pass", read_source=True, cited_source=True), 10**6),
        (Score(1, "pass", read_source=True, cited_source=False), 10**6),
        (Score(1, "pass", read_source=False, cited_source=False), 1),
        (Score(1, "pass", read_source=False, cited_source=False), 10**6),
        (Score(0, "wrong", read_source=True, cited_source=True), 1),
    ]
    rewards = [compute_reward(score, token_count, RLConfig(), 100) for score, token_count in ranked]
    assert rewards == sorted(set(rewards), reverse=True)
    assert (
        rewards[-1]
        == compute_reward(Score(0, "wrong", read_source=False, cited_source=False), 10**6, RLConfig(), 100)
        == 0
    )
    assert not compute_advantages([0.1] * 3).any()
