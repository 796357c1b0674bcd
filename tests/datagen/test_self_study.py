"""The self_study source, with a scripted writer of questions."""

import json
import re

import pytest
from support.projects import SHOP, read_jsonl_rows, write_files

from studyhall.datagen.self_study.answers import extract_example
from studyhall.environments.conversation import Conversation
from studyhall.launch.pipeline import run
from studyhall.models.chat.messages import iter_tool_results

OVERRIDES = """sft.mix.tulu3=0 sft.mix.history=0 data.self_study.episodes=40 data.self_study.held_out=3
data.self_study.questions=4 data.self_study.contrast=1 sft.max_steps=2 lora.rank=4 harness.sampling.max_tokens=4
harness.context_tokens=8192""".split()  # noqa: SIM905


def write_reply(body):
    prompt = body["messages"][-1]["content"]
    if "Reply yes or no" in prompt:
        return "No." if "unsettled" in prompt else "Yes."
    if match := re.search(r"Name `(.*?)`", prompt):
        return "I don't know." if "unanswered" in prompt else f"Call `{match[1]}` for that."
    label, description = re.match(r"\w+, `(.*?)`: (.*)", prompt).groups()
    words = " ".join(word for word in re.findall(r"\b[a-z]+\b|\d+", description) if word not in label.lower())
    return "\n".join(
        [
            f"1. How do I get {words} ({body['seed']} x{body['seed']} y{body['seed']} z{body['seed']})?",
            f"Is there really an unsettled or unanswered way of doing {words}?",
            f"When should I call `{label}` on it?",
            "Which zebra crossed the river yesterday?",
        ]
    )


@pytest.fixture
def generate(tiny, server, tmp_path):
    server.script = write_reply

    def generate(corpus, *overrides, out="run", **options):
        overrides = [f"model={tiny['qwen']}", *server.get_overrides("teacher"), *OVERRIDES, *overrides]
        return run(corpus, overrides, recipe="laptop", out=tmp_path / out, **({"until": "datagen"} | options))

    return generate


def read_conversations(directory, name="self_study"):
    (file,) = directory.glob(f"stages/{name}-*/rows.jsonl")
    return [Conversation.model_validate(row) for row in read_jsonl_rows(file)]


def test_every_public_symbol_is_covered_and_bad_questions_are_dropped(generate, project):
    directory = generate(project, "data.self_study.verify=true")
    card, conversations = json.loads((directory / "data/card.json").read_text()), read_conversations(directory)
    covered_count, total_count = card["coverage"]["public symbols"]
    assert covered_count == total_count > 25
    assert card["coverage"]["files"][0] == 4
    assert {"names its answer", "not settled by the passage"} <= card["yield"]["self_study"].keys()
    questions = [conversation.messages[1].content for conversation in conversations]
    assert not any(re.search("zebra|unsettled|When should I call `(?!Shop)", question) for question in questions)
    assert any("too many items for one cart" in question for question in questions)
    (exam_file,) = directory.glob("stages/exam-self_study-*/exam.jsonl")
    exam = read_jsonl_rows(exam_file)
    assert [task["part"] for task in exam] == ["how-to"] * 3
    assert {task["question"] for task in exam}.isdisjoint(questions)


def test_demonstrations_cite_only_what_tools_showed_and_deny_only_a_name_in_the_question(generate, project):
    episodes = [conversation for conversation in read_conversations(generate(project)) if conversation.tools]
    assert {episode.kind for episode in episodes} == {"how-to", "lookup", "missing", "error"}
    has_survived_a_miss = False
    for episode in episodes:
        question, answer = episode.messages[1].content, episode.messages[-1].content
        outputs = "\n".join(output for _, output in iter_tool_results(episode.messages))
        assert all(f"{location}:" in outputs for location in re.findall(r"[\w/]+\.\w+:\d+", answer))
        denial = re.match(r"`(\w+)` does not exist", answer)
        assert bool(denial) == (episode.kind == "missing") == ("Source: " not in answer)
        if denial:
            assert denial[1] in question and f"{denial[1]} occurs in no file." in outputs
        has_survived_a_miss |= not denial and "occurs in no file" in outputs
    assert has_survived_a_miss


def test_written_answers_must_name_the_api(generate, project):
    directory = generate(project, "data.self_study.answers=written")
    answers = [c.messages[-1].content for c in read_conversations(directory) if c.kind == "how-to"]
    assert answers and all(answer.startswith(("Call `", "I don't know")) for answer in answers)
    assert not any("don't know" in c.messages[-1].content for c in read_conversations(directory) if c.symbol)


def test_source_serves_sft_rejection_sampling_rl_and_the_exam(generate, project):
    overrides = """sft.mix.own=0.1 data.own.mix.practice=0 data.own.mix.self_study=1 data.own.tasks=2 data.own.samples=1
    rl.mix.practice=0 rl.mix.self_study=1 rl.max_steps=1 rl.batch_size=1 rl.samples=2 rl.max_tokens=3"""
    directory = generate(project, *overrides.split(), until="eval")
    assert {row["stage"] for row in read_jsonl_rows(directory / "metrics.jsonl")} >= {"sft", "rl"}
    assert list(json.loads((directory / "results.json").read_text())["arms"]) == ["base", "rag", "adapter"]
    assert {task["part"] for task in read_jsonl_rows(directory / "exam.jsonl")} == {"how-to"}


def test_restudy_replays_no_text_that_the_corpus_has_lost(generate, tmp_path):
    corpus = write_files(tmp_path / "shop", SHOP)
    first_run = generate(corpus, until="train")
    assert any("smallest coin" in c.model_dump_json() for c in read_conversations(first_run))
    write_files(corpus, {"money.py": SHOP["money.py"].replace("to the smallest coin", "down")})
    replayed = read_conversations(generate(corpus, out="second", earlier=first_run), "replay-self_study")
    assert any(conversation.tools for conversation in replayed)
    assert not any("smallest coin" in conversation.model_dump_json() for conversation in replayed)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("    Example::\n\n        f(1)\n        f(2)\n\n    More.", "```\nf(1)\nf(2)\n```"),
        ('    .. code-block:: python\n\n        f(1)\n    """', "```python\nf(1)\n```"),
        ("    ```js\n    f(1)\n    ```", "```js\nf(1)\n```"),
        ('    >>> f(1)\n    2\n    """', "```\n>>> f(1)\n2\n```"),
        ("    Example::\n\n        f(1,", ""),
        ("    .. note::\n\n        Not code.\n\n    More.", ""),
    ],
)
def test_only_a_complete_example_is_quoted(text, expected):
    assert extract_example(text.split("\n")) == expected
