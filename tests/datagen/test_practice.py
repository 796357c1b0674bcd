import re
from collections import Counter

import pytest
import yaml
from support.environments import create_router, run_task
from support.models import ScriptedChatClient, create_tool_call_message
from support.projects import ROOT, write_files

from studyhall.agent.loop import StepBudget, build_initial_messages
from studyhall.core.concurrency import run_coroutine
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.datagen.contamination import ContaminationFilter
from studyhall.datagen.facts.augmentation import TaskAugmenter
from studyhall.datagen.facts.mutation import mutate_default_values
from studyhall.datagen.facts.questions import QuestionFormatter
from studyhall.datagen.redaction import CorpusRedactor
from studyhall.datagen.sources.demonstrations import generate_demonstrations
from studyhall.datagen.sources.distillation_prompts import build_distillation_prompts
from studyhall.datagen.sources.rejection_sampling import sample_best_episodes
from studyhall.datagen.splits import FactSplits
from studyhall.environments.conversation import Conversation
from studyhall.environments.scorers.short_answer import match_short_answer
from studyhall.environments.tools.files import FileToolset
from studyhall.environments.training import TrainingEnvironment
from studyhall.models.chat.messages import iter_tool_results
from studyhall.models.chat.renderer import Renderer
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.data import AstDataConfig, OwnDataConfig, PracticeDataConfig
from studyhall.recipes.schema import HarnessConfig


@pytest.fixture(scope="module")
def splits(index):
    return FactSplits(index, AstDataConfig(), 4, len, validation_question_count=8)


@pytest.fixture(scope="module")
def episodes(splits, tiny):
    config, renderer = (
        PracticeDataConfig(episodes=600, missing=0.2, casual=0.9),
        Renderer(PretrainedModelRef.resolve_name(tiny["llama"]).tokenizer),
    )
    return list(generate_demonstrations(splits, CorpusRedactor(splits), HarnessConfig(), renderer, config, Counter()))


def get_quote(episode):
    return episode.messages[-1].content.partition("\nAnswer: ")[0]


def test_training_data_has_the_exam_prompt_and_answer_slot(episodes, splits, index):
    task = QuestionFormatter(splits).build_exam()[0]
    client = ScriptedChatClient([f"Answer: {task.answer}"])
    exam_episode = run_task(client, task, FileToolset(index.corpus, HarnessConfig()), StepBudget(0))
    assert Conversation.from_closed_book_task("shop", task).messages == exam_episode.messages
    for episode in episodes:
        assert episode.messages[0] == exam_episode.messages[0]
        assert re.search(r"(?m)^Answer: .+\Z", episode.messages[-1].content)
        assert all(message.role != "nudge" for message in episode.messages)


def get_tool_outputs(episode):
    return [output for _, output in iter_tool_results(episode.messages)]


def test_demonstrations_cover_empty_ambiguous_and_multi_hop_searches_and_missing_symbols(episodes):
    answerable_episodes = [episode for episode in episodes if episode.kind != "missing"]
    assert any(
        get_tool_outputs(e)[0] == "No matches." and get_tool_outputs(e)[-1] != "No matches."
        for e in answerable_episodes
    )
    assert any(get_tool_outputs(e)[0].count("def total") == 2 for e in answerable_episodes)
    assert any(
        [call.name for call, _ in iter_tool_results(e.messages)] == ["grep", "read_file"] for e in answerable_episodes
    )
    assert all(len(get_tool_outputs(e)) >= 2 for e in answerable_episodes if e.kind in ("base_file", "error_base"))
    missing_episodes = [episode for episode in episodes if episode.kind == "missing"]
    assert missing_episodes
    assert all(
        set(get_tool_outputs(e)) == {"No matches."} and e.messages[-1].content == "Answer: not found"
        for e in missing_episodes
    )


def test_episode_on_mutated_source_answers_with_the_observed_value(episodes, splits):
    original_answers = {fact.id: fact.ground_truth.answer for fact in splits.facts}
    defaults = [episode for episode in episodes if episode.kind == "default"]
    assert all("=" in get_quote(e) and get_quote(e) in "".join(get_tool_outputs(e)) for e in defaults)
    changed = {
        e.fact
        for e in defaults
        if e.fact in original_answers and e.messages[-1].content.partition("Answer: ")[2] != original_answers[e.fact]
    }
    assert changed
    assert changed.isdisjoint(splits.test_facts)


def test_injected_error_is_read_from_the_body(episodes, splits):
    original_ids = {fact.id for fact in splits.facts}
    injected_episodes = [
        episode for episode in episodes if episode.kind == "raises" and episode.fact not in original_ids
    ]
    assert injected_episodes
    assert all(e.messages[-1].content.startswith("raise ") for e in injected_episodes)
    assert all(f"{get_quote(e)}(" in "".join(get_tool_outputs(e)) for e in injected_episodes)


def test_injected_default_is_quoted_from_the_source(episodes, splits):
    original_ids = {fact.id for fact in splits.facts}
    injected_episodes = [
        episode for episode in episodes if episode.kind == "default" and episode.fact not in original_ids
    ]
    assert injected_episodes
    source = "".join(document.text for document in splits.index.corpus.documents.values())
    assert all(get_quote(e) in "".join(get_tool_outputs(e)) and get_quote(e) not in source for e in injected_episodes)


def test_episode_with_injected_held_out_error_is_filtered(tmp_path, tiny):
    sources = {"errors.py": "class RareError(Exception): ...\n\n\ndef fail():\n    raise RareError\n"}
    sources["steps.py"] = "".join(f"def step{n}(x):\n    return x\n\n\n" for n in range(40))
    splits = FactSplits(SymbolIndex(load_corpus(write_files(tmp_path, sources))), AstDataConfig(), 1, len)
    splits.held_out_facts = [fact for fact in splits.facts if (fact.kind, fact.label) == ("base", "RareError")]
    renderer, filter_counts = Renderer(PretrainedModelRef.resolve_name(tiny["llama"]).tokenizer), Counter()
    episodes = generate_demonstrations(
        splits, CorpusRedactor(splits), HarnessConfig(), renderer, PracticeDataConfig(episodes=300), filter_counts
    )
    kept_episodes = list(ContaminationFilter([], splits.mentions_held_out_symbol).filter_rows(episodes, filter_counts))
    assert filter_counts["names a kept-out symbol"]
    assert not any("RareError" in message.content for episode in kept_episodes for message in episode.messages)


def test_mutated_defaults_match_reparsed_source(index, splits):
    defaults = [fact for fact in splits.facts if fact.kind == "default"]
    corpus, changed = mutate_default_values(index.corpus, defaults, "seed")
    parsed_ids = {fact.id for fact in FactSplits(SymbolIndex(corpus), AstDataConfig(), 0, len).facts}
    assert len(changed) == len(defaults)
    assert parsed_ids >= {fact.id for fact in changed.values()}
    assert parsed_ids.isdisjoint(changed)


def test_a_default_changes_in_its_overloads_and_in_no_other_function(tmp_path):
    method = "    def cut(self, limit={}):\n        ...\n\n"
    stub = "    @overload\n" + method
    text = "class Knife:\n" + method + "class Saw:\n" + stub + stub + method
    (tmp_path / "tools.py").write_text(text.format(5, 5, 50, 5))
    index = SymbolIndex(load_corpus(tmp_path))
    facts = [f for f in FactSplits(index, AstDataConfig(kinds=["default"]), 0, len).facts if f.label == "Saw.cut"]
    corpus, changed = mutate_default_values(index.corpus, facts, "seed")
    (new_value,) = (fact.ground_truth.answer for fact in changed.values())
    assert new_value != "5"
    assert corpus.documents["tools.py"].text == text.format(5, new_value, 50, new_value)


def test_validation_split_is_disjoint_from_exam_and_practice(splits):
    validation_ids = {task.fact for task in QuestionFormatter(splits).build_validation_exam()}
    assert len(validation_ids) == 8
    assert validation_ids.isdisjoint(task.fact for task in QuestionFormatter(splits).build_exam())
    assert validation_ids.isdisjoint(
        augmented_task.task.fact for augmented_task in TaskAugmenter(splits, PracticeDataConfig())
    )


def test_casual_templates_are_disjoint_from_exam_templates(splits):
    def normalize_text(text):
        return " ".join(re.findall(r"\w+", text.lower()))

    templates = yaml.safe_load((ROOT / "datagen/prompts/wordings.yaml").read_text())
    casual_templates = yaml.safe_load((ROOT / "datagen/prompts/casual.yaml").read_text())["wordings"]
    exam = {normalize_text(text) for kind in templates.values() for text in kind["exam"]}
    assert exam.isdisjoint(normalize_text(text) for texts in casual_templates.values() for text in texts)


def test_redacted_corpus_omits_held_out_symbols_and_preserves_line_numbers(splits, index):
    assert splits.held_out_names
    for path, document in CorpusRedactor(splits).redacted_corpus.documents.items():
        assert not splits.mentions_held_out_symbol(document.text)
        lines = zip(document.text.split("\n"), index.corpus.documents[path].text.split("\n"), strict=True)
        assert all(redacted_line in ("", original_line) for redacted_line, original_line in lines)


@pytest.mark.parametrize("notes", [None, "Cart is in cart.py"])
def test_only_the_teacher_sees_the_hint(splits, notes):
    prompts = list(
        build_distillation_prompts(
            splits, CorpusRedactor(splits), 50, 2000, notes and "\n".join([notes, *splits.held_out_names])
        )
    )
    assert {"default", "explanation"} <= {prompt.kind for prompt in prompts}
    for prompt in prompts:
        assert prompt.messages[0] == build_initial_messages("shop", "", answer_slot=prompt.kind != "explanation")[0]
        assert prompt.teacher_sees[1] == prompt.messages[1]
        assert not splits.mentions_held_out_symbol(prompt.teacher_sees[0].content)
    mode_prompt = next(p for p in prompts if p.kind == "default" and "mode" in p.messages[1].content)
    assert (notes or 'mode="nearest"') in mode_prompt.teacher_sees[0].content


@pytest.fixture
def cart_location_task(splits):
    return next(
        QuestionFormatter(splits).build_qa_pairs(f)[0]
        for f in splits.facts
        if (f.kind, f.label) == ("location", "Cart")
    )


def test_rejection_sampling_keeps_the_shortest_correct_episode_that_read_the_source(index, cart_location_task):
    grep_call, redundant_call = (
        create_tool_call_message("grep", pattern="class Cart"),
        create_tool_call_message("glob", pattern="*"),
    )
    client = ScriptedChatClient(
        ["cart.py", redundant_call, grep_call, "cart.py", grep_call, "Answer: cart.py", grep_call, "tax.py"]
    )
    client.concurrency, filter_counts = 1, Counter()
    environment = TrainingEnvironment(create_router(index), ["k5"])
    (best_episode,), _ = sample_best_episodes(
        client, environment, [cart_location_task], OwnDataConfig(samples=4), 0, filter_counts
    )
    assert [message.content for message in best_episode.messages if message.role == "assistant"] == [
        "",
        "Answer: cart.py",
    ]
    assert [tool.name for tool in best_episode.tools] == ["grep", "glob", "read_file"]

    environment.budgets = ["direct"]
    selected_episodes, _ = sample_best_episodes(
        ScriptedChatClient(["tax.py"]), environment, [cart_location_task], OwnDataConfig(samples=1), 0, filter_counts
    )
    assert (selected_episodes, filter_counts) == ([], {"kept": 1, "never right": 1})


@pytest.mark.parametrize(
    ("script", "expected_score"),
    [
        (["cart.py"], (1, False, False)),
        ([create_tool_call_message("read_file", path="cart.py"), "cart.py"], (1, True, True)),
        ([create_tool_call_message("read_file", path="cart.py", start_line=999), "cart.py"], (1, False, False)),
        ([create_tool_call_message("grep", pattern="class Cart"), "tax.py"], (0, True, False)),
        ([create_tool_call_message("read_file", path=" ./tests/../cart.py"), "Answer: ./cart.py:18"], (1, True, True)),
        ([create_tool_call_message("read_file", path="cart.py"), "old_cart.py"], (0, True, False)),
        ([create_tool_call_message("read_file", path="cart.py"), "tests/cart.py"], (0, True, False)),
        ([create_tool_call_message("read_file", path="cart.py"), "cart.pyi"], (0, True, False)),
        ([create_tool_call_message("read_file", path="cart.py"), "See shop/cart.py. Answer: tax.py"], (0, True, True)),
        ([create_tool_call_message("read_file", path="tests/test_cart.py"), "cart.py"], (1, False, False)),
    ],
)
def test_a_citation_counts_only_if_the_file_was_shown(index, cart_location_task, script, expected_score):
    environment = TrainingEnvironment(create_router(index), ["k5"])
    rollout = run_coroutine(
        environment.router.run_rollout(ScriptedChatClient(script), cart_location_task, StepBudget(5), 0)
    )
    score = run_coroutine(environment.score_rollout(cart_location_task, rollout))
    assert (score.value, score.read_source, score.cited_source) == expected_score


@pytest.mark.parametrize(
    ("reply", "is_correct"),
    [
        ("There's no such function.\nAnswer: not found", True),
        ("Does not exist", True),
        ("I couldn't find it at first, but it is in cart.py", False),
        ("cart.py", False),
    ],
)
def test_not_found_reply_matches_missing_symbol_task(splits, reply, is_correct):
    task = next(
        augmented_task.task
        for augmented_task in TaskAugmenter(splits, PracticeDataConfig(missing=0.5))
        if augmented_task.fact is None
    )
    assert match_short_answer(task, task.answer)
    assert match_short_answer(task, reply) == is_correct
