from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studyhall.environments.conversation import Conversation
from studyhall.models.chat.messages import create_assistant_message, create_user_message
from studyhall.models.chat.renderer import Renderer
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.stages import SupervisedConfig
from studyhall.training.data.mixture import build_batch_schedule
from studyhall.training.data.tokenization import (
    TokenizedDataset,
    create_completion_sequence,
    tokenize_conversations,
    tokenize_files,
)


@pytest.fixture(scope="module")
def renderer(tiny):
    return Renderer(PretrainedModelRef.resolve_name(tiny["llama"]).tokenizer)


@given(text=st.text(min_size=1, max_size=200), max_tokens=st.integers(2, 60))
def test_every_token_of_a_split_file_is_a_target_once(renderer, text, max_tokens):
    rows = [row for (row,) in tokenize_files("code", [("src/a.py", text)], renderer, max_tokens).examples]
    assert [id_ for row in rows for id_ in row.ids[row.mask]] == renderer.encode_text(text)
    assert all(len(row.ids) <= max_tokens and row.mask.any() and not row.mask[0] for row in rows)


def test_input_tokens_equal_trained_plus_dropped_tokens(renderer):
    conversations = [
        Conversation(messages=[create_user_message("?"), create_assistant_message("x " * count)])
        for count in (1, 1500, 5000)
    ]
    token_counts = tokenize_conversations("ast", conversations, renderer, 4000).get_token_counts()
    lengths = [len(renderer.render_training_sequences(chat.messages)[0].ids) for chat in conversations]
    assert lengths[1] > 1024
    assert (token_counts["tokens"], token_counts["dropped_tokens"], token_counts["dropped_examples"]) == (
        sum(lengths[:2]),
        lengths[2],
        1,
    )


sizes = st.lists(st.integers(1, 50), min_size=1, max_size=20)


@given(code=sizes, mbpp=sizes, share=st.floats(0.05, 0.95), batch_size=st.integers(1, 9))
def test_shares_count_tokens_and_an_epoch_visits_each_example_once(code, mbpp, share, batch_size):
    sizes = {"code": code, "mbpp": mbpp}
    examples = {
        name: [[create_completion_sequence([0], [1] * size, name)] for size in source_sizes]
        for name, source_sizes in sizes.items()
    }
    sources = {
        "code": TokenizedDataset(examples["code"], share=share),
        "mbpp": TokenizedDataset(examples["mbpp"], share=1 - share, is_auxiliary=True),
    }
    schedule = build_batch_schedule(sources, SupervisedConfig(mix={"code": 1}, batch_size=batch_size), 0)
    example_indices, tokens = [example_index for step in schedule.steps for example_index in step], Counter()
    for source, index in example_indices:
        tokens[source] += sizes[source][index]
    assert sorted(index for source, index in example_indices if source == "code") == list(range(len(code)))
    assert abs(tokens["code"] - share * tokens.total()) <= 50
    assert schedule.actual_shares["code"] == {"share": tokens["code"] / tokens.total(), "repeats": 1}
    assert all(len(step) == batch_size for step in schedule.steps[:-1])


def test_a_small_source_leaves_the_mix_after_max_repeats():
    sources = {
        name: TokenizedDataset([[create_completion_sequence([0], [1], name)]] * count)
        for name, count in (("code", 100), ("ast", 3))
    }
    schedule = build_batch_schedule(sources, SupervisedConfig(mix={"code": 1, "ast": 1}, max_repeats=2), 0)
    assert Counter(name for step in schedule.steps for name, _ in step) == {"code": 100, "ast": 6}
