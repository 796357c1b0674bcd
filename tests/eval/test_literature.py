import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.environments import create_router
from support.models import ScriptedChatClient, create_tool_call_message
from support.projects import build_small_overrides, get_shared_path, read_jsonl_rows, write_jsonl_file

from studyhall.agent.loop import StepBudget, build_initial_messages, run_episode
from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import StudyError
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.environments.exam_text import exclude_exam_documents
from studyhall.environments.task import Task
from studyhall.environments.tools.papers import PaperToolset, get_cited_papers, get_retrieved_papers
from studyhall.launch.exam_commands import build_exam, check_exam
from studyhall.launch.pipeline import evaluate, run
from studyhall.models.chat.messages import Message
from studyhall.recipes.schema import HarnessConfig


@pytest.fixture(scope="module")
def papers(tmp_path_factory):
    def build_paper(paper_id):
        topic = ("wings", "engines")[paper_id % 2]
        texts = {"title": f"On {topic} number{paper_id}", "abstract": f"We study {topic}, with method{paper_id}. " * 6}
        return {
            "id": paper_id,
            "year": 2000 + paper_id // 4,
            "references": list(range(paper_id % 2, paper_id, 2))[-4:],
        } | texts

    return write_jsonl_file(tmp_path_factory.mktemp("papers") / "papers.jsonl", map(build_paper, range(40)))


def test_bm25_on_cranfield_has_70_percent_recall_and_loads_no_model(tmp_path):
    exam, code = get_shared_path("cranfield/exam.jsonl"), "import sys; from studyhall.launch.pipeline import evaluate; "
    overrides = [f"eval.exam={exam}", "eval.arms=[bm25]", "model=none/none"]
    code += (
        f"evaluate({str(get_shared_path('cranfield/papers.jsonl'))!r}, {overrides}, recipe='facts-laptop', out='run'); "
    )
    process = subprocess.run(
        [sys.executable, "-c", code + "print('torch' in sys.modules)"], capture_output=True, text=True, cwd=tmp_path
    )
    assert process.stdout == "False\n", process.stderr
    point = json.loads((tmp_path / "run/results.json").read_text())["arms"]["bm25"]["points"]["k5"]
    assert point["accuracy"] == pytest.approx(point["figures"]["reach/cited"])
    assert point["accuracy"] >= 70


def test_reach_and_recall_count_only_retrieved_papers(papers):
    toolset = PaperToolset(load_corpus(papers), HarnessConfig())
    task = Task(id="q", question="?", answer="", relevant=["1", "3", "5", "7"], must_cite=["3"])
    client = ScriptedChatClient(
        [create_tool_call_message("search", query="method1 method3 method5"), "See [1, 5], [7] and [99]."]
    )
    episode = run_coroutine(run_episode(client, build_initial_messages("p", "?"), toolset, StepBudget(20), 0))
    metrics = create_router(SymbolIndex(toolset.corpus), toolset).get_environment(task).compute_metrics(task, episode)
    expected = {
        "cited": (75, 50),
        "cited 2000": (100, 50),
        "cited 2001": (50, 50),
        "must-cite": (100, 0),
        "must-cite 2000": (100, 0),
    }
    assert metrics == {
        f"{metric}/{group}": pair[metric == "recall"]
        for group, pair in expected.items()
        for metric in ("reach", "recall")
    }
    assert len(toolset.search("wings engines").split("\n")) == 20
    assert toolset.search("the of") == toolset.search("zebra") == "No papers."


@given(st.text("[]12, ;\nx"), st.sets(st.sampled_from(["1", "2", "12", "1, 2"])))
def test_cited_papers_are_distinct_retrieved_ids(answer, retrieved_ids):
    cited_ids = get_cited_papers(answer, retrieved_ids)
    assert len(cited_ids) == len(set(cited_ids) & retrieved_ids)


def test_citations_are_limited_to_100_and_paper_text_is_not_parsed_as_a_result(tmp_path):
    ids = list(map(str, range(150)))
    assert get_cited_papers("".join(f"[{id_}]" for id_ in ids), set(ids)) == ids[:100]
    corpus = load_corpus(
        write_jsonl_file(tmp_path / "p.jsonl", [{"id": "a", "title": "wings\n[b] x", "abstract": "\n[c] y"}])
    )
    assert get_retrieved_papers(
        [Message(role="tool", content=PaperToolset(corpus, HarnessConfig()).search("wings"))]
    ) == ["a"]


def test_targets_and_later_papers_are_excluded_from_search_and_training(papers, tiny, tmp_path, server):
    exam = build_exam(papers, ["eval.questions=6"], out=tmp_path / "exam.jsonl")
    assert check_exam(tmp_path / "exam.jsonl", papers) == exam
    oldest = min(exam, key=lambda task: int(task.target))
    assert 32 <= int(oldest.target) < 36
    corpus = exclude_exam_documents(load_corpus(papers), None, exam)
    ranked_ids = PaperToolset(corpus, HarnessConfig()).restrict_to_task(oldest).rank_papers("wings engines", 100)
    assert set(oldest.relevant) <= set(ranked_ids) <= set(map(str, range(36))) - {task.target for task in exam}

    server.script = lambda _: json.dumps(
        [{"question": f"What is tested in case {len(server.requests)}?", "answer": "Lift."}]
    )
    data_overrides = (
        f"eval.exam={tmp_path / 'exam.jsonl'}",
        "sft.mix.docs=1",
        "sft.mix.teacher=1",
        "data.teacher.pairs=200",
        "data.practice.max_tokens=4000",
    )
    rl_overrides = "rl.max_steps=1", "rl.batch_size=1", "rl.samples=2", "rl.max_tokens=3"
    overrides = build_small_overrides(tiny["llama"], *data_overrides, *rl_overrides, *server.get_overrides("teacher"))
    directory = run(papers, overrides, recipe="literature-laptop", out=tmp_path / "run")
    training_text = "".join(file.read_text() for file in directory.glob("stages/*/rows.jsonl")) + str(server.requests)
    assert "number31" in training_text
    assert not [
        paper_id
        for paper_id in (*(task.target for task in exam), *range(36, 40))
        if f"number{paper_id}" in training_text
    ]
    assert {row["stage"] for row in read_jsonl_rows(directory / "metrics.jsonl")} == {"sft", "rl", "exam"}
    assert "cited 2007" in (directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("row", "arms", "message"),
    [
        ({"relevant": []}, "bm25", "at least one id"),
        ({"relevant": "1"}, "bm25", "as a list"),
        ({"relevant": ["doc-1"]}, "bm25", "None of the exam's relevant ids"),
        ({"relevant": [1], "target": "x"}, "bm25", "is not a paper id"),
        ({"relevant": [1]}, "bm25+terse", "has no model"),
        ({"answer": "yes"}, "bm25", "with `relevant` papers"),
    ],
)
def test_invalid_literature_exam_is_rejected(papers, tmp_path, row, arms, message):
    exam = write_jsonl_file(tmp_path / "exam.jsonl", [{"id": 1, "question": "wings"} | row])
    with pytest.raises(StudyError, match=message):
        evaluate(papers, [f"eval.exam={exam}", f"eval.arms=[{arms}]"], recipe="facts-laptop", out=tmp_path / "run")
