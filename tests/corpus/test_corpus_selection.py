"""Which files and rows enter the corpus: ignore rules, studyhall output, JSONL fields, encodings and size limits."""

import json
import os
import shutil
import subprocess

import pytest
from support.projects import ROOT, write_files, write_jsonl_file

from studyhall.core.errors import DataError
from studyhall.corpus import file_filter
from studyhall.corpus.documents import load_corpus
from studyhall.recipes.schema import CorpusFilter


@pytest.fixture(autouse=True)
def global_git_config(tmp_path_factory, monkeypatch):
    directory = write_files(tmp_path_factory.mktemp("home"), {"excludes": "*.scratch\n"})
    config = f"[core]\nexcludesFile = {directory}/excludes\n[user]\nname = t\nemail = t@example.com\n"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(write_files(directory, {"config": config}) / "config"))


def run_git(directory, command):
    return subprocess.run(["git", *command.split()], cwd=directory, check=True, capture_output=True, text=True).stdout


def create_repository(directory, files):
    run_git(write_files(directory, files), "init -q")
    return directory


def list_paths(source, **corpus_filter):
    documents = load_corpus(source, CorpusFilter(**corpus_filter)).documents
    return {path for path in documents if not path.endswith((".gitignore", ".gitmodules"))}


TREE = dict.fromkeys(
    ["a.py", "b.txt", ":c.py", "[d].py", "é f.py", "src/a.py", "src/b.txt", "src/out/a.py", "out/a.py", "out/keep.py"],
    "x = 1\n",
)


@pytest.mark.parametrize(
    "rules",
    [
        "*\n!*/\n!*.py\n",
        "/*\n!/src\n/src/*\n!/src/out\n",
        "out/\n!out/keep.py\n",
        "out/*\n!out/keep.py\n",
        "out/**\n!out/keep.py\nsrc/**/\n",
        "\ufeff*.txt\r\n/out\r\n",
        "\\[d].py\n[[:alpha:]].txt\n:c.py\né*\n",
    ],
)
def test_ignore_rules_agree_with_git_with_and_without_a_repository(tmp_path, rules):
    without_repository = list_paths(write_files(tmp_path, TREE | {".gitignore": rules}))
    run_git(tmp_path, "init -q")
    expected = set(run_git(tmp_path, "ls-files -z -co --exclude-standard").split("\0")) - {"", ".gitignore"}
    assert list_paths(tmp_path) == without_repository == expected
    assert 0 < len(expected) < len(TREE)


def test_tracked_files_are_kept_and_every_source_of_rules_applies(tmp_path, monkeypatch):
    root = create_repository(tmp_path / "repository", TREE | {".gitignore": "out/\n", "src/x.scratch": "x"})
    write_files(root, {".git/info/exclude": "*.txt\n"})
    run_git(root, "add -f out/keep.py")
    run_git(root, "commit -qm x")
    assert list_paths(f"file://{root}") == {"out/keep.py"}
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "index-of-a-calling-hook"))
    assert list_paths(root) == {"a.py", ":c.py", "[d].py", "é f.py", "src/a.py", "out/keep.py"}
    assert list_paths(root / "src") == {"a.py"}


def test_a_submodule_has_its_own_rules(tmp_path):
    library = create_repository(tmp_path / "library", {".gitignore": "*.log\n", "notes.txt": "x"})
    run_git(library, "add .")
    run_git(library, "commit -qm x")
    root = create_repository(tmp_path / "repository", {".gitignore": "*.txt\n", "a.log": "x", "a.txt": "x"})
    run_git(root, f"-c protocol.file.allow=always submodule add -q {library} library")
    write_files(
        root, {"library/b.log": "x", "library/b.txt": "x", "stale/.git": "gitdir: /missing", "stale/c.txt": "x"}
    )
    assert list_paths(root) == {"a.log", "library/notes.txt", "library/b.txt"}


@pytest.mark.parametrize("rules", [{".gitignore": "env/\n*.py\n"}, {"env/.gitignore": "*\n"}])
def test_a_corpus_inside_an_ignored_directory_follows_only_its_own_rules(tmp_path, rules):
    files = {"env/lib/shop/a.py": "x", "env/lib/shop/.gitignore": "b.py\n", "env/lib/shop/b.py": "x"}
    assert list_paths(create_repository(tmp_path, files | rules) / "env/lib/shop") == {"a.py"}


def test_the_configuration_of_a_corpus_runs_no_program(tmp_path):
    script = write_files(tmp_path, {"monitor.sh": f"#!/bin/sh\ntouch {tmp_path}/executed\n"}) / "monitor.sh"
    script.chmod(0o755)
    root = create_repository(tmp_path / "repository", {"a.py": "x", "b.py": "x", ".gitignore": "b.py\n"})
    run_git(root, "add a.py")
    run_git(root, f"config core.fsmonitor {script}")
    assert list_paths(root) == {"a.py"}
    assert not (tmp_path / "executed").exists()
    run_git(root, "ls-files")
    assert (tmp_path / "executed").exists()


def test_a_failure_of_git_is_an_error(tmp_path, monkeypatch):
    root = write_files(create_repository(tmp_path, {"a.py": "x"}), {".git/index": "corrupt"})
    with pytest.raises(DataError, match=r"which files of .* git ignores: .*index"):
        load_corpus(root)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DataError, match="git is not on PATH"):
        load_corpus(write_files(root / "src", {"a.py": "x"}))


def test_studyhall_output_is_detected_without_its_marker(tmp_path, monkeypatch):
    run_directory = ROOT / "tests/stored_runs/format-1"
    files = {
        "a.py": "x",
        "web/manifest.json": '{"format_version": 1}',
        "cache-0123456789abcdef/a.py": "x",
        "data.jsonl": '{"question": "q", "answer": "a"}\n',
    }
    root = write_files(
        tmp_path, files | {"cache/replies/a.jsonl": "[]", "work/episodes-0123456789abcdef.jsonl": "\n[]"}
    )
    monkeypatch.setenv("STUDYHALL_CACHE", str(root / "cache"))
    shutil.copytree(run_directory, root / "copy", ignore=shutil.ignore_patterns(".studyhall"))
    shutil.copytree(run_directory / "stages", root / "work", dirs_exist_ok=True)
    for index, path in enumerate(["exam.jsonl", "episodes.jsonl", "data/qa.jsonl"]):
        shutil.copyfile(run_directory / path, root / f"renamed{index}.txt")
    assert list_paths(root) == set(files)
    rows = [{"id": "a", "text": "x"}, {"id": "b", "text": (run_directory / "exam.jsonl").read_text()}]
    assert list_paths(write_jsonl_file(root / "documents.jsonl", rows)) == {"a"}


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("latin-1", "# -*- coding: latin-1 -*-\nx = 'é'\n"), ("shift_jis", "#!/bin/python\n# coding=shift_jis\n# 表\n")],
)
def test_a_python_file_is_decoded_as_its_coding_line_declares(tmp_path, encoding, text):
    files = {"a.py": text.replace("\n", "\r\n").encode(encoding), "b.py": "# coding: rot13\n", "c.py": "# coding: x\n"}
    documents = load_corpus(write_files(tmp_path, files)).documents
    assert {path: document.text for path, document in documents.items()} == files | {"a.py": text}


def test_an_oversized_corpus_is_rejected_before_any_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(file_filter, "MAX_CORPUS_CHARS", 10_000)
    write_files(tmp_path, {"a.txt": "é" * 9000, "a.bin": b"\0" * 20_000})
    assert list_paths(tmp_path) == {"a.txt"}
    os.link(tmp_path / "a.txt", tmp_path / "b.txt")
    monkeypatch.delattr(file_filter, "_read_file")
    with pytest.raises(DataError, match="over 10,000 characters"):
        load_corpus(tmp_path)


def test_running_out_of_memory_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(file_filter, "_read_file", lambda *_: bytes(2**62))
    with pytest.raises(DataError, match="does not fit in memory"):
        load_corpus(write_files(tmp_path, {"a.py": "x"}))


def test_recipe_patterns_apply_to_the_ids_and_paths_of_a_jsonl_corpus(tmp_path):
    rows = [{"id": "hr/pay.md"}, {"id": 7, "path": "hr/leave.md"}, {"id": "wiki/a.md"}, {"path": "wiki/b.txt"}]
    path = write_jsonl_file(tmp_path / "documents.jsonl", [row | {"text": "x"} for row in [*rows, {"id": "app/.env"}]])
    assert list_paths(path, exclude=["hr/"]) == {"wiki/a.md", "wiki/b.txt"}
    assert list_paths(path, include=["*.md"], exclude=["pay.*"]) == {"7", "wiki/a.md"}
    with pytest.raises(DataError, match=r"line 1: corpus\.include and corpus\.exclude match `id`"):
        list_paths(write_jsonl_file(path, [{"text": "x"}]), exclude=["hr/"])


@pytest.mark.parametrize(
    "row",
    [
        {"id": 7, "content": "One\n\nTwo"},
        {"_id": "7", "Page_Content ": "One\r\n\r\nTwo"},
        {"id": 7.0, "title": float("nan"), "text": ["One", "Two"], "year": float("nan")},
        {"id": None, "path": "7", "text": "One", "content": "Two"},
        {"id": " 7", "title": "One", "text": "Two", "body": "Two"},
    ],
)
def test_jsonl_rows_of_common_exporters_give_the_same_document(tmp_path, row):
    documents = load_corpus(write_jsonl_file(tmp_path / "documents.jsonl", [row])).documents
    assert {path: document.text for path, document in documents.items()} == {"7": "One\n\nTwo"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"title": "T", "article": "word " * 50}, "`article` is not read"),
        ({"text": {"html": "x"}}, "`text` must be a string"),
        ({"text": "a", "Text": "b"}, "`text` is given twice"),
        ({"text": "a", "references": [{"id": 1}]}, "an id in `references`"),
        ({"text": "a", "year": "last"}, "not 'last'"),
    ],
)
def test_an_ambiguous_jsonl_row_is_rejected(tmp_path, row, message):
    with pytest.raises(DataError, match=f"line 2: .*{message}"):
        load_corpus(write_jsonl_file(tmp_path / "documents.jsonl", [{"text": "x"}, row]))


def test_unread_jsonl_fields_are_named(tmp_path, capsys):
    load_corpus(write_files(tmp_path, {"d.jsonl": json.dumps({"text": "x", "notes": "y"})}) / "d.jsonl")
    assert "fields not read: `notes`" in capsys.readouterr().err
