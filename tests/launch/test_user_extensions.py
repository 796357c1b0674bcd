"""A run with a user's data, system prompt and plugin, the commands that open it, and the recipes in examples/."""

import re
import shlex
import shutil
import sys

import pytest
from support.projects import ROOT, build_small_overrides, read_jsonl_rows, write_files

from studyhall.agent.loop import Episode, build_initial_messages
from studyhall.core.concurrency import run_coroutine
from studyhall.core.errors import ConfigError
from studyhall.core.io import read_json, write_json
from studyhall.datagen import registry as source_registry
from studyhall.environments import registry as environment_registry
from studyhall.environments.rollout import Rollout
from studyhall.environments.task import Task
from studyhall.inference.clients.factory import ChatClientFactory
from studyhall.launch.context import load_run_context
from studyhall.launch.finished_runs import ask, export, report
from studyhall.launch.pipeline import evaluate, run
from studyhall.launch.sweeps import read_grid
from studyhall.recipes import stages
from studyhall.recipes.errors import RecipeError
from studyhall.recipes.loader import load_recipe

SYSTEM_PROMPT = "Rule #1: keep {{ corpus }}, ${a + b} and https://example.com/faq#api_keys=short as they are."
PLUGIN = """
from pathlib import Path
from studyhall.datagen.registry import register_source
from studyhall.datagen.source import CorpusSource, TextRecord

class GreetingSource(CorpusSource):
    name = "greeting"
    record_type = TextRecord
    def get_cache_inputs(self):
        return 1
    def generate_records(self, stats):
        return stats.count_kept([TextRecord(path="greeting", text="Hello there.")])

register_source(GreetingSource)
Path(__file__).with_suffix(".imported").touch()
"""


def isolate_registries(monkeypatch):
    monkeypatch.setattr(source_registry, "_REGISTRATIONS", dict(source_registry._REGISTRATIONS))
    monkeypatch.setattr(stages, "_ALLOWED_MIX_NAMES", set(stages._ALLOWED_MIX_NAMES))
    monkeypatch.setattr(environment_registry, "_ENVIRONMENT_TYPES", list(environment_registry._ENVIRONMENT_TYPES))


def unload_plugins():
    for name in [name for name in sys.modules if name.startswith("studyhall_plugin_")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def isolate_plugins(monkeypatch):
    isolate_registries(monkeypatch)
    yield
    unload_plugins()


@pytest.fixture(scope="module")
def finished_run(project, tiny, tmp_path_factory):
    """A run whose data file is deleted, and whose plugin is no longer imported."""
    directory = write_files(
        tmp_path_factory.mktemp("extensions"),
        {"greeting.py": PLUGIN, "pairs.csv": "prompt,completion\nSix times seven?,42\n"},
    )
    overrides = build_small_overrides(
        tiny["llama"],
        *[
            "plugins=[greeting]",
            "datasets.mine=pairs.csv",
            "sft.mix.mine=1",
            "sft.mix.greeting=1",
            "eval.budgets=[direct]",
        ],
        *[
            "opd.mix.with_source=1",
            "opd.mix.mine=1",
            "opd.prompts=4",
            "opd.max_steps=1",
            "opd.batch_size=2",
            "opd.max_tokens=2",
        ],
        f"harness.system_prompt={SYSTEM_PROMPT}",
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        isolate_registries(monkeypatch)
        monkeypatch.chdir(directory)
        monkeypatch.setenv("STUDYHALL_CACHE", str(directory / "cache"))
        run_directory = run(project, overrides, recipe="facts-laptop", out=directory / "run")
    unload_plugins()
    (directory / "pairs.csv").unlink()
    (directory / "greeting.imported").unlink()
    return run_directory


@pytest.fixture
def used_adapters(monkeypatch):
    adapters, create_client = [], ChatClientFactory.create_policy_client
    monkeypatch.setattr(
        ChatClientFactory,
        "create_policy_client",
        lambda factory, adapter: adapters.append(adapter) or create_client(factory, adapter),
    )
    return adapters


def test_training_and_evaluation_use_the_system_prompt(finished_run):
    (summary_file,) = finished_run.glob("stages/sft-*/summary.json")
    assert set(read_json(summary_file)["sources"]) == {"ast", "practice", "mine", "greeting"}
    patterns = "data/messages.jsonl stages/practice-*/rows.jsonl stages/user-*/rows.jsonl stages/prompts-*/rows.jsonl"
    for pattern in patterns.split():
        rows = [row for path in finished_run.glob(pattern) for row in read_jsonl_rows(path)]
        assert {row["messages"][0]["content"].split("\n")[0] for row in rows} == {SYSTEM_PROMPT}, pattern
    episodes = (finished_run / "episodes.jsonl").read_text().splitlines()
    assert episodes
    assert all(SYSTEM_PROMPT in line and "You answer questions" not in line for line in episodes)


def test_the_system_prompt_replaces_only_the_first_line():
    default, custom = (build_initial_messages("shop", "?", "N", True, True, system_prompt=p)[0] for p in (None, "A\nB"))
    assert custom.content == default.content.replace("You answer questions about shop.", "A\nB")


def test_a_finished_run_opens_without_its_data_file_and_plugin(finished_run, used_adapters, tmp_path):
    assert ask(finished_run, "Hello?", "direct").messages[0].content == SYSTEM_PROMPT
    assert ask(finished_run / "adapter", "Hello?", "direct", base=True).messages[0].content == SYSTEM_PROMPT
    assert used_adapters == [finished_run / "adapter", None]
    assert report([finished_run, shutil.copytree(finished_run, tmp_path / "copy")], tmp_path / "report").is_file()
    assert (export(finished_run, out=tmp_path / "export")[0] / "adapter_config.json").is_file()
    assert not (finished_run.parent / "greeting.imported").exists()


def test_a_stored_plugin_is_imported_only_on_request(finished_run, project, tmp_path):
    config, options = finished_run / "config.yaml", {"out": tmp_path / "out", "dry_run": True}
    write_files(tmp_path, {"derived.yaml": f"extends: {config}\n"})
    (tmp_path / "link.yaml").symlink_to(config)
    commands = [
        lambda: evaluate(project, adapters=[finished_run], **options),
        lambda: run(project, earlier=finished_run, **options),
        lambda: run(finished_run, **options),
        lambda: run(project, recipe=config, **options),
        lambda: load_recipe(f"laptop+{config}"),
        lambda: load_recipe(tmp_path / "derived.yaml"),
        lambda: load_recipe(tmp_path / "link.yaml"),
    ]
    for command in commands:
        with pytest.raises(RecipeError, match="never trusted to run code") as error:
            command()
    marker = finished_run.parent / "greeting.imported"
    assert not marker.exists()
    evaluate(
        project,
        shlex.split(re.search("add (.*) to the command", str(error.value))[1]),
        adapters=[finished_run],
        **options,
    )
    marker.unlink()


def test_a_stored_interpreter_is_used_only_on_request(tmp_path):
    files = {
        "manifest.json": "{}",
        "config.yaml": "extends: parent.yaml",
        "parent.yaml": "sandbox: {python: /a/python}",
    }
    config = write_files(tmp_path, files) / "config.yaml"
    with pytest.raises(RecipeError, match=r"sets sandbox\.python"):
        load_recipe(config, ["sandbox.memory_gb=1"])
    assert load_recipe(config, omit_code=True).sandbox.python is None
    assert load_recipe(config, ["sandbox.python=null"]).sandbox.python is None
    assert load_recipe(config, ["sandbox.python=/b/python"], omit_code=True).sandbox.python == "/b/python"


def test_a_plugin_error_names_the_file_and_line(tmp_path):
    write_files(tmp_path, {"broken.py": "\n1 / 0\n"})
    with pytest.raises(RecipeError, match=r"broken\.py, line 2\): ZeroDivisionError"):
        load_recipe("laptop", [f"plugins=[{tmp_path / 'broken.py'}]"])
    with pytest.raises(RecipeError, match="No module named 'absent_plugin'"):
        load_recipe("laptop", ["plugins=[absent_plugin]"])


def test_ask_and_export_take_a_bare_adapter(finished_run, project, tiny, used_adapters, tmp_path):
    adapter, overrides = shutil.copytree(finished_run / "adapter", tmp_path / "bare"), ["harness.sampling.max_tokens=4"]
    assert ask(adapter, "Hello?", "direct", project, overrides=overrides).messages[0].content == SYSTEM_PROMPT
    (adapter / "study.json").unlink()
    assert [message.role for message in ask(adapter, "Hello?", overrides=overrides).messages] == ["user", "assistant"]
    assert used_adapters == [adapter, adapter]
    assert export(adapter)[0] == adapter / "export/vllm"
    config_file = adapter / "adapter_config.json"
    write_json(config_file, read_json(config_file) | {"base_model_name_or_path": None})
    with pytest.raises(ConfigError, match="Add --model MODEL"):
        export(adapter)
    assert str(tiny["llama"]) in export(adapter, out=tmp_path / "export", model=str(tiny["llama"]))[1]


def read_example_command(name):
    return shlex.split(re.search(r"#   studyhall (.*)", (ROOT / "examples" / name).read_text())[1])


def test_the_chat_example_trains_on_its_chats(project, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    recipe = read_example_command("own-chats.yaml")[3]
    run(project, build_small_overrides(tiny["llama"]), recipe=recipe, out=tmp_path / "run", until="train")
    (summary_file,) = tmp_path.glob("run/stages/sft-*/summary.json")
    assert read_json(summary_file)["sources"]["reviews"]["examples"] == 3


def test_the_reward_example_runs_its_environment(project, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    overrides = [f"model={tiny['llama']}", *["lora.rank=4", "rl.max_steps=1", "rl.max_tokens=4", "eval.questions=3"]]
    recipe = read_example_command("own-reward.yaml")[3]
    run_directory = run(project, overrides, recipe=recipe, out=tmp_path / "run", until="train")
    assert (run_directory / "adapter").is_dir()
    (row_file,) = run_directory.glob("stages/tasks-user-subjects-*/rows.jsonl")
    task = Task.model_validate(read_jsonl_rows(row_file)[0])
    router = load_run_context(project, load_recipe(recipe, overrides), run_directory).create_router()
    rollouts = (Rollout(Episode(messages=[], answer=answer)) for answer in ("Accept an empty file", "Fix a file"))
    assert [run_coroutine(router.score_rollout(task, rollout)).value for rollout in rollouts] == [1, 0.5]


def test_the_sweep_example_has_four_distinct_cells(project, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    _, _, _, recipe, *grid = read_example_command("rank-and-ratio.yaml")
    trials = read_grid(grid)[1]
    assert len({load_recipe(recipe, trial.overrides).model_dump_json() for trial in trials}) == 4
    overrides = build_small_overrides(tiny["llama"], *trials[-1].overrides)
    run_directory = run(project, overrides, recipe=recipe, out=tmp_path / "run", until="train")
    assert read_json(run_directory / "adapter/adapter_config.json")["r"] == 32


def test_a_restudy_reads_the_current_file_and_a_placebo_inherits_the_plugin(finished_run, project, tmp_path):
    corpus = write_files(shutil.copytree(project, tmp_path / "shop"), {"fees.py": "def add_fee(rate=3):\n    pass\n"})
    write_files(tmp_path, {"pairs.csv": "prompt,completion\nOne?,1\nTwo?,2\n", "greeting.py": PLUGIN})
    overrides = [f"plugins=[{tmp_path}/greeting.py]", f"datasets.mine={tmp_path}/pairs.csv", "opd=null"]
    with pytest.raises(ConfigError, match=r"harness\.system_prompt differs"):
        run(corpus, [*overrides, "harness.system_prompt=null"], earlier=finished_run, out=tmp_path / "run")
    overrides += [f"eval.placebo={project}", "eval.arms=[adapter,placebo]"]
    run_directory = run(corpus, overrides, earlier=finished_run, out=tmp_path / "run")
    (restudy_file,) = run_directory.glob("stages/sft-*/summary.json")
    sources = read_json(restudy_file)["sources"]
    assert sources["mine"]["examples"] == 2
    assert "replay-user-mine" not in sources
    (placebo_file,) = run_directory.glob("placebo/*/stages/sft-*/summary.json")
    assert "greeting" in read_json(placebo_file)["sources"]
