"""An environment that is defined outside the package poses and scores the tasks that it accepts."""

from support.docs import run_doc_example
from support.projects import read_jsonl_rows, write_jsonl_file

from studyhall.environments import registry
from studyhall.launch.pipeline import evaluate


def test_registered_environment_poses_and_scores_an_exam(project, server, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_ENVIRONMENT_TYPES", list(registry._ENVIRONMENT_TYPES))
    run_doc_example("architecture.md", "ShellEnvironment")
    rows = [
        {"id": "list", "kind": "shell", "question": "Show hidden files.", "answer": "ls -a"},
        {"id": "size", "kind": "shell", "question": "Show the size of this directory.", "answer": "du -sh"},
    ]
    server.script = lambda body: "ls  -a"
    overrides = [f"eval.exam={write_jsonl_file(tmp_path / 'exam.jsonl', rows)}", "eval.arms=[remote]"]
    overrides += [*server.get_overrides("eval.hosted.remote"), "eval.budgets=[direct]"]
    directory = evaluate(project, overrides, recipe="facts-laptop", out=tmp_path / "run")
    outcomes = {record["task"]: record["outcome"] for record in read_jsonl_rows(directory / "episodes.jsonl")}
    assert outcomes == {"list": "pass", "size": "wrong"}
    assert all(request["messages"][-1]["content"].endswith("Reply with one command.") for request in server.requests)
