"""Changed inputs never reuse a stored result, and no command overwrites a user's files."""

import json
import os
import shutil

import pytest
from support.models import SMOL, create_engine_manager
from support.projects import ROOT, build_small_overrides, write_files, write_jsonl_file

from studyhall.core import hashing
from studyhall.core.errors import StudyError
from studyhall.core.hashing import compute_file_hash, compute_hash
from studyhall.core.io import get_cache_directory, read_json, write_json
from studyhall.core.jsonl_cache import JsonlCache
from studyhall.core.stage_cache import GENERATOR_VERSIONS, StageCache
from studyhall.environments import sandbox
from studyhall.inference.clients.factory import ChatClientFactory
from studyhall.launch.context import load_run_context
from studyhall.launch.finished_runs import ask, export, report
from studyhall.launch.pipeline import evaluate, run
from studyhall.launch.stages.data import DatasetBuilder
from studyhall.launch.stages.teacher_cache import create_teacher_client
from studyhall.launch.stages.training import TrainingPipeline
from studyhall.models.lora.adapter import find_adapter
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.loader import load_recipe

STORED_RUN = ROOT / "tests/stored_runs/format-1"
OPD_OVERRIDES = "opd.mix.tulu3=1", "opd.max_tokens=4000"


def flip_last_weight_bit(model_directory):
    """Change one weight, and keep the file's size and modification time."""
    path = model_directory / "model.safetensors"
    file_stat = path.stat()
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        value = file.read(1)[0]
        file.seek(-4, os.SEEK_END)
        file.write(bytes([value ^ 1]))
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_pipeline(project, model, *overrides):
    return TrainingPipeline(
        DatasetBuilder(load_run_context(project, load_recipe("facts-laptop", build_small_overrides(model, *overrides))))
    )


@pytest.fixture
def large_model(tmp_path):
    """A model directory whose sparse weight file is above the size at which version 0.1 sampled it."""
    directory = write_files(tmp_path / "large", {"config.json": "{}", "model.safetensors": ""})
    os.truncate(directory / "model.safetensors", 2**26)
    return directory


@pytest.fixture
def local_model(tiny, tmp_path):
    return shutil.copytree(tiny["llama"], tmp_path / "model")


def test_large_weights_are_hashed_in_full_and_once(large_model, monkeypatch):
    hashed_names = []
    monkeypatch.setattr(hashing, "MIN_CACHED_AGE_SECONDS", 0)
    monkeypatch.setattr(
        hashing, "compute_file_hash", lambda path: hashed_names.append(path.name) or compute_file_hash(path)
    )
    identities = [PretrainedModelRef.resolve_name(str(large_model)).identity for _ in range(2)]
    assert identities[0] == identities[1]
    assert hashed_names.count("model.safetensors") == 1
    flip_last_weight_bit(large_model)
    assert PretrainedModelRef.resolve_name(str(large_model)).identity != identities[0]


def test_every_command_rejects_an_adapter_on_changed_weights(local_model, project, tmp_path):
    run_directory = run(
        project,
        build_small_overrides(local_model, "sft.max_steps=1"),
        recipe="facts-laptop",
        out=tmp_path / "run",
        until="train",
    )
    moved_model = shutil.copytree(local_model, tmp_path / "moved")
    (moved_model / "generation_config.json").write_text("{}")
    copied_adapter = shutil.copytree(run_directory / "adapter", tmp_path / "copied")
    flip_last_weight_bit(local_model)
    updated_corpus = write_files(tmp_path / "newer", {"late.py": "def late(a=1): ...\n"})
    placebo_overrides = f"eval.placebo={run_directory}", "eval.arms=[base,placebo]"
    for command in (
        lambda: ask(run_directory, "Where is `Cart`?"),
        lambda: export(run_directory),
        lambda: export(run_directory, merged=True),
        lambda: evaluate(project, adapters=[run_directory], dry_run=True),
        lambda: evaluate(project, build_small_overrides(local_model), adapters=[copied_adapter], dry_run=True),
        lambda: evaluate(
            updated_corpus, build_small_overrides(local_model, *placebo_overrides), recipe="facts-laptop", dry_run=True
        ),
        lambda: run(
            project,
            build_small_overrides(local_model, f"lora.start_from={run_directory}"),
            recipe="facts-laptop",
            dry_run=True,
        ),
        lambda: run(updated_corpus, earlier=run_directory, dry_run=True),
    ):
        with pytest.raises(StudyError, match="has changed since the adapter"):
            command()
    assert find_adapter(copied_adapter, PretrainedModelRef.resolve_name(str(moved_model))) == copied_adapter


def test_format_1_fingerprint_of_large_weights_is_still_checked(large_model, tmp_path):
    stored_run = shutil.copytree(STORED_RUN, tmp_path / "run")
    sample = "model.safetensors", 2**26, compute_hash(bytes(2**20).hex())
    revision = compute_hash([("config.json", compute_file_hash(large_model / "config.json")), sample])
    for name, fields in (
        ("manifest.json", {"model": {"name": str(large_model), "revision": revision}}),
        ("adapter/adapter_config.json", {"base_model_name_or_path": str(large_model)}),
    ):
        write_json(stored_run / name, read_json(stored_run / name) | fields)
    assert find_adapter(stored_run, PretrainedModelRef.resolve_name(str(large_model))) == stored_run / "adapter"
    os.truncate(large_model / "model.safetensors", 2**26 + 2)
    with pytest.raises(StudyError, match="has changed since the adapter"):
        find_adapter(stored_run, PretrainedModelRef.resolve_name(str(large_model)))


def test_third_party_adapter_is_checked_against_the_base_that_it_names(tiny, local_model, tmp_path):
    adapter = shutil.copytree(STORED_RUN / "adapter", tmp_path / "lora")
    config = read_json(adapter / "adapter_config.json")
    write_json(adapter / "adapter_config.json", config | {"base_model_name_or_path": tiny["llama"]})
    assert find_adapter(adapter, PretrainedModelRef.resolve_name(str(local_model))) == adapter
    flip_last_weight_bit(local_model)
    with pytest.raises(StudyError, match=f"Set model={tiny['llama']}"):
        find_adapter(adapter, PretrainedModelRef.resolve_name(str(local_model)))
    write_json(adapter / "adapter_config.json", config | {"base_model_name_or_path": SMOL, "revision": "0" * 40})
    with pytest.raises(StudyError, match=f"Set model={SMOL}@{'0' * 40}"):
        find_adapter(adapter, PretrainedModelRef.resolve_name(SMOL))


@pytest.mark.parametrize(
    ("kind", "stage_name"),
    [
        ("data", "ast"),
        ("training", "sft2"),
        ("notes", "repo-map"),
        ("questions", "questions"),
        ("episodes", "selection"),
    ],
)
def test_generator_version_changes_the_stage_path(tmp_path, monkeypatch, kind, stage_name):
    before = StageCache(tmp_path).get_stage_path(stage_name, (), kind=kind)
    monkeypatch.setitem(GENERATOR_VERSIONS, kind, 99)
    assert StageCache(tmp_path).get_stage_path(stage_name, (), kind=kind) != before


@pytest.mark.parametrize("kind", ["data", "training"])
def test_generator_version_changes_the_run_key(tiny, project, monkeypatch, kind):
    before = create_pipeline(project, tiny["llama"]).key
    monkeypatch.setitem(GENERATOR_VERSIONS, kind, 99)
    assert create_pipeline(project, tiny["llama"]).key != before


def test_opd_key_includes_the_context_length(tiny, project):
    # Without `practice`, no earlier stage depends on the harness.
    overrides = *OPD_OVERRIDES, "sft.mix.practice=0"
    short, long = (
        create_pipeline(project, tiny["llama"], *overrides, f"harness.context_tokens={context_tokens}")
        for context_tokens in (4200, 5000)
    )
    assert short.keys.stage_hashes["sft"] == long.keys.stage_hashes["sft"]
    assert short.keys.stage_hashes["opd"] != long.keys.stage_hashes["opd"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "opd.max_tokens=4096",
            "opd.max_tokens=4096 leaves 0 tokens of harness.context_tokens=4096 .* Lower opd.max_t",
        ),
        ("opd.prompt_tokens=2", "Raise opd.prompt_tokens=2"),
        ("sft.max_tokens=2", "Raise sft.max_tokens=2"),
    ],
)
def test_dry_run_names_the_limit_that_drops_every_example(tiny, project, override, message):
    with pytest.raises(StudyError, match=message):
        run(
            project, build_small_overrides(tiny["llama"], *OPD_OVERRIDES, override), recipe="facts-laptop", dry_run=True
        )


def test_mbpp_without_a_sandbox_is_rejected_unless_verification_is_off(tiny, project, tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "is_available", lambda: False)
    overrides = "sft.mix.mbpp=1", f"datasets.mbpp={write_jsonl_file(tmp_path / 'mbpp.jsonl', [])}"
    verified, unverified = (
        create_pipeline(project, tiny["llama"], *overrides, f"data.mbpp.verify={value}").dataset_builder
        for value in ("true", "false")
    )
    with pytest.raises(StudyError, match=r"data\.mbpp\.verify=true .* bubblewrap"):
        verified.check_prerequisites()
    unverified.check_prerequisites()
    assert verified.get_stage_path("mbpp") != unverified.get_stage_path("mbpp")


def test_local_teacher_keeps_old_replies_until_its_weights_change(local_model, project, monkeypatch):
    overrides = f"teacher.model={local_model}", "sft.mix.teacher=1"
    recipe = load_recipe("facts-laptop", build_small_overrides(local_model, *overrides))
    JsonlCache(
        get_cache_directory() / "replies" / f"{compute_hash((recipe.teacher.get_identity(),))}.jsonl"
    ).write_entry("request", "reply")

    def get_cached_replies():
        monkeypatch.setattr(ChatClientFactory, "create_cached_client", lambda _, __, *identity: compute_hash(identity))
        client_factory = ChatClientFactory(create_engine_manager(recipe))
        return JsonlCache(
            get_cache_directory() / "replies" / f"{create_teacher_client(client_factory, recipe.teacher)}.jsonl"
        ).entries

    stage_path = create_pipeline(project, local_model, *overrides).dataset_builder.get_stage_path("teacher")
    assert get_cached_replies() == get_cached_replies() == {"request": "reply"}
    flip_last_weight_bit(local_model)
    assert get_cached_replies() == {}
    assert create_pipeline(project, local_model, *overrides).dataset_builder.get_stage_path("teacher") != stage_path


@pytest.mark.parametrize("omitted_names", [(), ("adapter",)])
def test_rerun_in_a_format_1_directory_changes_nothing(tiny, project, tmp_path, monkeypatch, omitted_names):
    monkeypatch.chdir(tmp_path)
    stored_run = shutil.copytree(
        STORED_RUN, tmp_path / "checkpoints/shop-facts-laptop", ignore=lambda *_: omitted_names
    )
    before = read_tree(stored_run)
    assert (
        run(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", until="datagen").resolve()
        != stored_run
    )
    for command in (run, evaluate):
        with pytest.raises(StudyError, match="another version of studyhall"):
            command(project, [f"model={tiny['llama']}"], recipe=stored_run / "config.yaml", out=stored_run)
    assert read_tree(stored_run) == before


@pytest.mark.parametrize(
    "manifest",
    [
        '{"format_version": 1}',
        '{"format_version": 1, "model": "resnet", "stages": 3}',
        '{"format_version": "2.0"}',
        '["format_version"]',
        "{}",
        "// not JSON",
        json.dumps(read_json(STORED_RUN / "manifest.json") | {"stages": []}),
    ],
)
def test_out_never_writes_to_an_unmarked_directory(tiny, project, tmp_path, manifest):
    before = read_tree(
        user_directory := write_files(tmp_path / "mine", {"manifest.json": manifest, "config.yaml": "mine: true\n"})
    )
    for command in (
        lambda: run(
            project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=user_directory, until="datagen"
        ),
        lambda: run(
            project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=user_directory, dry_run=True
        ),
        lambda: evaluate(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=user_directory),
        lambda: report([STORED_RUN], out=user_directory),
    ):
        with pytest.raises(StudyError, match=str(user_directory)):
            command()
    assert read_tree(user_directory) == before


def test_report_opens_a_copy_that_lost_its_marker(tmp_path):
    stored_run = shutil.copytree(STORED_RUN, tmp_path / "run", ignore=shutil.ignore_patterns(".*"))
    assert read_json(stored_run / "results.json")["verdicts"][0] in report([stored_run]).read_text()


def test_out_that_is_a_file_is_rejected(tiny, project, tmp_path):
    with pytest.raises(StudyError, match="is a file"):
        run(
            project,
            build_small_overrides(tiny["llama"]),
            recipe="facts-laptop",
            out=write_files(tmp_path, {"notes.txt": "mine"}) / "notes.txt",
        )
