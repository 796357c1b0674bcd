"""Smoke tests of the benchmarks. Nothing here is timed."""

import shutil

from support.projects import build_small_overrides, get_shared_path

from benchmarks import study, training
from benchmarks.workloads import BenchmarkConfig, get_package_directory, write_random_9b
from studyhall.core.io import write_text
from studyhall.eval.exams import load_exam
from studyhall.recipes.loader import load_recipe

RECIPES = study.BENCHMARK_DIRECTORY / "recipes"


def test_both_sides_train_on_random_weights_of_the_9b_architecture(tmp_path):
    sizes = dict(num_hidden_layers=4, hidden_size=32, intermediate_size=32, vocab_size=20000, num_attention_heads=4)
    sizes |= dict(
        head_dim=16, linear_key_head_dim=8, linear_value_head_dim=8, linear_num_key_heads=2, linear_num_value_heads=4
    )
    corpus = get_package_directory("jinja2")
    benchmark_config = BenchmarkConfig(
        write_random_9b(corpus, tmp_path / "model", **sizes), corpus, tmp_path, tmp_path, "float32"
    )
    assert training.measure_ours("sft-qa", benchmark_config) > 0
    assert training.measure_peer("sft-qa", benchmark_config, 16) > 0


def test_study_benchmark_parts_run(tiny, project, tmp_path, monkeypatch):
    overrides = build_small_overrides(
        tiny["llama"], "eval.questions=8", "retention.prompts=0", f"datasets.mbpp={get_shared_path('mbpp/mbpp.jsonl')}"
    )
    placebo_corpus = shutil.copytree(project, tmp_path / "source/store")
    experiment = study.Experiment({"shop": str(project), "store": str(placebo_corpus)}, tmp_path, overrides)
    assert {"studied direct", "kept-out k5"} < set(experiment.measure_practice("shop"))
    assert experiment.measure_changed_source("shop")["questions"] > 0

    monkeypatch.setitem(study.PLACEBO_CORPORA, "shop", "store")
    # Replace the trained controls' recipes, which take minutes, with stubs of the same names.
    monkeypatch.setattr(study, "BENCHMARK_DIRECTORY", tmp_path)
    for name in ("practice", "cpt-code", "sft-opd"):
        write_text(tmp_path / f"recipes/{name}.yaml", f"extends: {RECIPES / 'practice.yaml'}")
    metrics = experiment.measure_controls("shop")
    assert set(metrics["expertise"]) == {*study.CONTROLS, "placebo", "placebo+repo-map", "practice"}
    assert set(metrics["against placebo"]) == {"placebo", "placebo+repo-map"}


def test_paraphrased_exams_are_labelled_model_written():
    for corpus in study.PLACEBO_CORPORA:
        exam = load_exam(study.BENCHMARK_DIRECTORY / f"exams/{corpus}.jsonl")
        assert len(exam) == 100
        assert all(task.written_by for task in exam)


def test_variants_are_valid_and_distinct_recipes(tmp_path):
    variants = [changes.format(reference=tmp_path) for part in study.VARIANTS.values() for changes in part.values()]
    recipes = [load_recipe(RECIPES / "variant.yaml", changes.split()) for changes in variants]
    assert len({recipe.model_dump_json() for recipe in recipes}) == len(variants)
