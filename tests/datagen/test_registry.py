"""A source that is defined outside the package can be named in a mix and trained on."""

import json

import pytest
from support.docs import run_doc_example
from support.projects import build_small_overrides

from studyhall.datagen import registry
from studyhall.datagen.registry import register_source
from studyhall.launch.pipeline import run
from studyhall.recipes import stages
from studyhall.recipes.errors import RecipeError
from studyhall.recipes.loader import load_recipe


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRATIONS", dict(registry._REGISTRATIONS))
    monkeypatch.setattr(stages, "_ALLOWED_MIX_NAMES", set(stages._ALLOWED_MIX_NAMES))


def test_registered_source_is_trained_on(project, tiny, tmp_path):
    run_doc_example("architecture.md", "FileListSource")
    overrides = build_small_overrides(tiny["llama"], "sft.mix.file_list=1", "sft.mix.ast=0", "sft.mix.practice=0")
    run_directory = run(project, overrides, recipe="facts-laptop", out=tmp_path / "run", until="train")
    (summary_file,) = run_directory.glob("stages/sft-*/summary.json")
    summary = json.loads(summary_file.read_text())
    assert list(summary["sources"]) == ["file_list"]
    assert summary["steps"] > 0
    assert load_recipe(run_directory / "config.yaml").sft.mix.get_shares() == {"file_list": 1}


def test_mix_accepts_only_registered_names_and_valid_shares():
    with pytest.raises(RecipeError, match=r"Unknown key 'sft.mix.file_list'"):
        load_recipe("facts-laptop", ["sft.mix.file_list=1"])
    source_type = run_doc_example("architecture.md", "FileListSource")
    assert "file_list" not in load_recipe("facts-laptop").sft.mix.model_dump()
    for override in ("sft.mix.file_list=-1", "sft.mix.file_list=true", "rl.mix.file_list=1"):
        with pytest.raises(RecipeError, match="file_list"):
            load_recipe("facts-laptop", [override])
    with pytest.raises(ValueError, match="already registered"):
        register_source(source_type)
