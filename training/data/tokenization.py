"""Tokenizes training data. Every input token is either trained on or counted as dropped."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...environments.conversation import Conversation
from ...environments.task import Task
from ...models.chat.renderer import Renderer


class TrainingSequence(NamedTuple):
    ids: np.ndarray
    mask: np.ndarray
    """True for targets. The first token is never one."""
    source: str
    weight: float = 1
    """Multiplies the loss of its targets."""
    teacher_prompt: np.ndarray | None = None
    """The teacher's prompt, if it differs from this sequence's prompt."""

    def build_teacher_sequence(self) -> "TrainingSequence":
        if self.teacher_prompt is None:
            return self
        return create_completion_sequence(self.teacher_prompt.tolist(), self.ids[self.mask].tolist(), self.source)


Example = list[TrainingSequence]
"""One sequence, or several if a conversation's rendered turns are not prefixes of each other."""


@dataclass
class TokenizedDataset:
    examples: list[Example] = field(default_factory=list)
    dropped_examples: int = 0
    dropped_tokens: int = 0
    tasks: list[Task] = field(default_factory=list)
    """In `rl`, the task of each example."""
    name: str = ""
    share: float = 1
    is_auxiliary: bool = False
    """True for general and replay data, which add no new knowledge and don't count towards an epoch."""

    def add_example(self, example: Example, max_tokens: int) -> None:
        if max(len(row.build_teacher_sequence().ids) for row in example) <= max_tokens:
            self.examples.append(example)
        else:
            self.dropped_examples += 1
            self.dropped_tokens += sum(len(row.ids) for row in example)

    def get_token_counts(self) -> dict[str, int]:
        return {
            "examples": len(self.examples),
            "tokens": sum(len(row.ids) for example in self.examples for row in example),
            "supervised_tokens": sum(map(count_supervised_tokens, self.examples)),
            "dropped_examples": self.dropped_examples,
            "dropped_tokens": self.dropped_tokens,
        }


def create_sequence(ids: list[int], mask: list[bool], source: str) -> TrainingSequence:
    return TrainingSequence(np.array(ids, dtype=np.int32), np.array(mask, dtype=bool), source)


def create_completion_sequence(prompt: list[int], completion: list[int], source: str) -> TrainingSequence:
    return create_sequence(prompt + completion, [False] * len(prompt) + [True] * len(completion), source)


def count_supervised_tokens(example: Example) -> int:
    return sum(int(row.mask.sum()) for row in example)


def tokenize_conversations(
    name: str, conversations: Iterable[Conversation], renderer: Renderer, max_tokens: int
) -> TokenizedDataset:
    dataset = TokenizedDataset()
    for conversation in conversations:
        turns = renderer.render_training_sequences(conversation.messages, conversation.tools)
        dataset.add_example([create_sequence(*turn, name) for turn in turns], max_tokens)
    return dataset


def tokenize_files(
    name: str, files: Iterable[tuple[str, str]], renderer: Renderer, max_tokens: int
) -> TokenizedDataset:
    """Split each file, prefixed with its path, into blocks of at most `max_tokens`.

    Consecutive blocks overlap by one token, so that every token of a file is a target exactly once.
    """
    dataset = TokenizedDataset()
    for path, text in files:
        header_ids = renderer.encode_text(f"{path}\n")[1 - max_tokens :]
        ids = header_ids + renderer.encode_text(text)
        for start in range(0, len(ids) - 1, max_tokens - 1) if text else ():
            block = ids[start : start + max_tokens]
            mask = [position > start and position >= len(header_ids) for position in range(start, start + len(block))]
            dataset.examples.append([create_sequence(block, mask, name)])
    return dataset


def tokenize_prompts(
    name: str, conversations: Iterable[Conversation], renderer: Renderer, max_tokens: int
) -> TokenizedDataset:
    dataset = TokenizedDataset()
    for conversation in conversations:
        teacher_prompt_ids = (
            np.array(renderer.render_prompt(conversation.teacher_sees), np.int32) if conversation.teacher_sees else None
        )
        row = create_completion_sequence(renderer.render_prompt(conversation.messages, conversation.tools), [], name)
        dataset.add_example([row._replace(teacher_prompt=teacher_prompt_ids)], max_tokens)
    return dataset


def tokenize_tasks(name: str, tasks: Iterable[Task], renderer: Renderer) -> TokenizedDataset:
    tasks = list(tasks)
    return TokenizedDataset(
        [[create_completion_sequence(renderer.encode_text(task.question), [], name)] for task in tasks], tasks=tasks
    )
