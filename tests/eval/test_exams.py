import json
import os

import pytest
from support.projects import get_shared_path, write_jsonl_file

from studyhall.core.errors import StudyError
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.code_checks import ApiCheck
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.environments.task import Task
from studyhall.eval.exams import find_exam_problems, load_exam, select_from_each_part
from studyhall.launch.exam_commands import build_exam, check_exam

ROWS = [{"id": 1, "question": "How many, at most?", "answer": 25}, {"id": "b", "question": "Währung?", "answer": "EUR"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("e.csv", 'id,question,answer\n1,"How many, at most?",25\nb,Währung?,EUR\n'),
        ("E.CSV", "\ufeffShop exam;;\r\n\r\nID; Question ;Answer\r\n1;How many, at most?;25\r\n;;\r\nb;Währung?;EUR"),
        ("e.tsv", "answer\tquestion\tid\tsource\n25\tHow\xa0many, at most?\t1\twiki\nEUR\tWährung?\tb\t\n"),
        ("e.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
    ],
)
def test_delimiter_and_encoding_variants_load_the_same_exam(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert load_exam(tmp_path / name) == load_exam(write_jsonl_file(tmp_path / "clean.jsonl", ROWS))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.jsonl", json.dumps(ROWS[0]) + "\n" + json.dumps(ROWS[0]), "line 2: the id '1' is used twice"),
        ("e.jsonl", json.dumps(ROWS[0])[:-3], "line 1: cut off"),
        ("e.jsonl", '{"question": "Q?"}', "'answer' is missing"),
        ("e.jsonl", "", "no questions"),
        ("e.csv", "question,answer\nHow many, at most?,25\n", "more cells than the header"),
        ("e.csv", 'question,answer\nQ?,"cut', "unexpected end of data"),
        ("e.csv", "a,b\n1,2\n", "no header row"),
    ],
)
def test_invalid_exam_raises_a_specific_error(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(StudyError, match=message):
        load_exam(tmp_path / name)


@pytest.mark.parametrize(("name", "question_count", "criterion_count"), [("dspy", 30, 143), ("openclaw", 20, 100)])
def test_studybench_loads_and_its_gold_answers_parse(name, question_count, criterion_count):
    exam = load_exam(get_shared_path(f"studybench/{name}.jsonl"))
    assert (len(exam), sum(len(task.rubric) for task in exam)) == (question_count, criterion_count)
    assert list(find_exam_problems(exam, None)) == []


@pytest.mark.skipif("STUDYHALL_TEST_DSPY" not in os.environ, reason="STUDYHALL_TEST_DSPY is not set")
def test_dspy_gold_answers_and_evidence_match_the_pinned_commit():
    corpus = load_corpus(os.environ["STUDYHALL_TEST_DSPY"])
    assert list(find_exam_problems(load_exam(get_shared_path("studybench/dspy.jsonl")), corpus)) == []
    undefined_api_answer = (
        "```python\nimport dspy\nfrom dspy.teleprompt import AutoTuner\ndspy.ChainOfDraft(dspy.Predict)\n```"
    )
    assert ApiCheck(SymbolIndex(corpus)).find_undefined_names(undefined_api_answer) == [
        "dspy.ChainOfDraft",
        "dspy.teleprompt.AutoTuner",
    ]


def test_a_built_exam_keeps_only_valid_questions_and_passes_its_check(project, server, tmp_path):
    def build_draft(question, line_number):
        claims = [
            {
                "statement": "s",
                "core": weight == 1,
                "weight": weight,
                "path": "money.py",
                "start_line": line_number,
                "end_line": line_number,
            }
            for weight in (1, 3)
        ]
        return {"question": question, "answer": "Round it.", "claims": claims}

    drafts = iter(
        [
            build_draft("Why do my prices end in odd fractions?", 10),
            build_draft("What is round_cents for?", 10),
            build_draft("Why?", 900),
        ]
    )

    def build_reply(body):
        prompt = body["messages"][0]["content"]
        if "main symbols" in prompt:
            assert prompt.count("prices look wrong") == 1
            return json.dumps([{"topic": name, "keywords": ["round_cents"]} for name in "xyz"])
        if "Write one question" in prompt:
            return json.dumps(next(drafts)) if prompt.startswith('<source path="money.py"') else "No."
        return '{"keep": [1]}' if "candidates" in prompt else prompt.rpartition("\n")[2].replace("MARK", "1")

    server.script = build_reply
    (tmp_path / "seeds.txt").write_text("Why do my prices look wrong?\nwhy do my prices look wrong\nthanks\n")
    (task,) = build_exam(
        project, server.get_overrides("teacher"), out=tmp_path / "e.jsonl", seed_questions=tmp_path / "seeds.txt"
    )
    assert (task.written_by, [claim.weight for claim in task.rubric]) == ("mock", [25, 75])
    assert check_exam(tmp_path / "e.jsonl", project) == [task]
    (tmp_path / "e.jsonl").write_text((tmp_path / "e.jsonl").read_text().replace("amount, 2", "amount, 3"))
    with pytest.raises(StudyError, match=r"not at money\.py:10-10"):
        check_exam(tmp_path / "e.jsonl", project)


@pytest.mark.parametrize(("limit", "expected_indices"), [(3, [0, 3, 4]), (5, [0, 1, 3, 4, 5]), (None, list(range(6)))])
def test_limit_selects_from_each_part(limit, expected_indices):
    exam = [Task(id=str(index), question="?", answer="", part=part) for index, part in enumerate("aaabcc")]
    assert select_from_each_part(exam, limit) == [exam[index] for index in expected_indices]
