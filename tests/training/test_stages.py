"""End-to-end training runs, which must produce the same adapter across batch shapes, rank counts and kills."""

import importlib.util
import json
import signal
import socket
import subprocess
import sys
import time
from statistics import median

import psutil
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from support.projects import (
    ROOT,
    SHOP,
    build_small_overrides,
    read_jsonl_rows,
    run_cli_and_signal,
    write_files,
    write_prompts_file,
)

from studyhall.core.errors import StudyError
from studyhall.core.hardware import Hardware
from studyhall.launch.pipeline import run
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.training.objectives import SupervisedObjective

needs_deepspeed = pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="deepspeed is not installed")


def load_lora_b_vector(adapter):
    weights = load_file(adapter / "adapter_model.safetensors")
    return torch.cat([weights[key].flatten() for key in sorted(weights) if "lora_B" in key])


def assert_adapters_close(adapter, reference):
    assert (load_lora_b_vector(adapter) - load_lora_b_vector(reference)).norm() < 2e-3 * load_lora_b_vector(
        reference
    ).norm()


def get_stage_adapter(directory, stage):
    return next(directory.glob(f"stages/{stage}-*/adapter"))


def read_metric(directory, stage, key):
    return [row[key] for row in read_jsonl_rows(directory / "metrics.jsonl") if row["stage"] == stage]


@pytest.fixture(scope="module")
def overrides(tiny, tmp_path_factory):
    # Three examples of very unequal length, so the ranks get different numbers of targets and of packs.
    sft = "sft.batch_size=3", "sft.mix.code=1", "sft.max_tokens=2000"
    opd = "opd.mix.tulu3=1", "opd.max_steps=2", "opd.batch_size=3", "opd.samples=2", "opd.max_tokens=8"
    rl = "rl.max_steps=1", "rl.batch_size=3", "rl.samples=2", "rl.max_tokens=2", "selection.questions=1"
    return build_small_overrides(
        tiny["qwen-multimodal"],
        *sft,
        *opd,
        *rl,
        "selection.snapshots=1",
        f"datasets.tulu3={write_prompts_file(tmp_path_factory.mktemp('data'))}",
    )


@pytest.fixture(scope="module")
def single_process_run(overrides, project, tmp_path_factory):
    return run(project, overrides, recipe="facts-laptop", out=tmp_path_factory.mktemp("runs") / "single", until="train")


def assert_same_training(directory, single_process_run):
    # Adam is invariant to the gradient's scale, so the gradient norm is compared too.
    for key in ("loss", "grad_norm"):
        assert read_metric(directory, "sft", key) == pytest.approx(
            read_metric(single_process_run, "sft", key), rel=1e-3
        )
    assert_adapters_close(get_stage_adapter(directory, "sft"), get_stage_adapter(single_process_run, "sft"))
    assert read_metric(directory, "opd", "kl") == pytest.approx(read_metric(single_process_run, "opd", "kl"), rel=0.02)
    assert read_metric(directory, "rl", "completion_tokens") == read_metric(
        single_process_run, "rl", "completion_tokens"
    )
    assert load_lora_b_vector(next(directory.glob("stages/opd-*/snapshots/1"))).any()
    assert not torch.equal(
        load_lora_b_vector(directory / "adapter"), load_lora_b_vector(get_stage_adapter(directory, "sft"))
    )


def launch_training(config, project, output_directory, overrides, *options):
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", ROOT / "launch" / config, *options]
    command += [
        "-m",
        "studyhall.launch",
        "train",
        project,
        "--recipe",
        "facts-laptop",
        "--out",
        output_directory,
        "--pack-tokens",
        "300",
    ]
    return subprocess.Popen([*command, "--checkpointing", *overrides], stderr=subprocess.PIPE, text=True)


def wait_for_success(process):
    try:
        stderr = process.communicate(timeout=240)[1]
    finally:
        process.terminate()
    assert process.returncode == 0, stderr[:6000]
    return stderr


def get_free_port_options():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return ["--main_process_port", str(probe.getsockname()[1])]


def test_one_pack_for_each_example_gives_the_same_adapter(single_process_run, overrides, project, tmp_path):
    hardware = Hardware(pack_tokens=2, checkpointing=True)
    assert_same_training(
        run(project, overrides, recipe="facts-laptop", out=tmp_path, until="train", hardware=hardware),
        single_process_run,
    )
    assert all(0 < share <= 1 for share in read_metric(single_process_run, "opd", "clipped_share"))


@pytest.mark.parametrize(
    "config", ["cpu.yaml", *(pytest.param(f"zero{zero_stage}.yaml", marks=needs_deepspeed) for zero_stage in (2, 3))]
)
def test_two_ranks_give_the_single_process_adapter(single_process_run, overrides, project, tmp_path, config):
    stderr = wait_for_success(launch_training(config, project, tmp_path, overrides, *get_free_port_options()))
    assert stderr.count("practice: 12 kept") == 1
    assert_same_training(tmp_path, single_process_run)


def test_bfloat16_matches_float32_and_leaves_the_base_weights_bit_identical(
    single_process_run, overrides, project, tmp_path, monkeypatch
):
    loaded_models, original_load_model = [], PretrainedModelRef.load_model
    monkeypatch.setattr(
        PretrainedModelRef,
        "load_model",
        lambda *arguments: loaded_models.append(original_load_model(*arguments)) or loaded_models[-1],
    )
    directory = run(
        project, overrides, recipe="facts-laptop", out=tmp_path, until="train", hardware=Hardware(precision="bfloat16")
    )
    assert read_metric(directory, "sft", "loss") == pytest.approx(
        read_metric(single_process_run, "sft", "loss"), rel=0.005
    )
    # A tiny hybrid's gradient has spikes sensitive to rounding. test_losses.py bounds that error by the stock model's.
    ratios = [
        a / b
        for a, b in zip(
            read_metric(directory, "sft", "grad_norm"), read_metric(single_process_run, "sft", "grad_norm"), strict=True
        )
    ]
    assert median(ratios) == pytest.approx(1, rel=0.05)
    base_weights = original_load_model(
        PretrainedModelRef.resolve_name(loaded_models[0].name_or_path), torch.bfloat16
    ).state_dict()
    for model in loaded_models:
        weights = {key.replace(".base_layer", ""): weight for key, weight in model.state_dict().items()}
        assert all(torch.equal(weights[key], weight) for key, weight in base_weights.items())


def test_two_machines_on_loopback(single_process_run, overrides, project, tmp_path):
    options = ["--num_machines", "2", "--main_process_ip", "127.0.0.1", *get_free_port_options(), "--machine_rank"]
    for process in [launch_training("ddp.yaml", project, tmp_path, overrides, *options, rank) for rank in "01"]:
        wait_for_success(process)
    assert_same_training(tmp_path, single_process_run)


def test_run_killed_in_each_stage_matches_the_uninterrupted_adapter(overrides, tmp_path):
    project = write_files(tmp_path / "shop", SHOP)
    step_overrides = [f"{stage}.{key}" for stage in ("cpt", "sft", "opd") for key in ("max_steps=10", "save_steps=2")]
    overrides = [*overrides, *step_overrides, "cpt.mix.code=1", "cpt.batch_size=2", "cpt.max_tokens=100"]
    reference_run, output_directory = (
        run(project, overrides, recipe="facts-laptop", out=tmp_path / "unbroken", until="train"),
        tmp_path / "killed",
    )
    for stage, step, signal_name in (("cpt", 2, "KILL"), ("sft", 2, "KILL"), ("sft", 6, "TERM"), ("opd", 4, "KILL")):
        # The directory is created before its files, so some kills leave an incomplete checkpoint.
        pattern = f"stages/{stage}-*.partial/checkpoints/checkpoint-{step}"
        stderr, exit_code = run_cli_and_signal(
            lambda p=pattern: any(output_directory.glob(p)),
            getattr(signal, f"SIG{signal_name}"),
            "train",
            project,
            "--recipe=facts-laptop",
            "--out",
            output_directory,
            *overrides,
        )
        assert exit_code == (-9 if signal_name == "KILL" else 143)
        assert signal_name == "KILL" or "Rerun the command to resume" in stderr
    write_files(project, {"late.py": "def added_later(): ...\n"})
    with pytest.raises(StudyError, match="other data"):
        run(project, overrides, recipe="facts-laptop", out=output_directory, until="train")
    (project / "late.py").unlink()
    run(project, overrides, recipe="facts-laptop", out=output_directory, until="train")
    torch.testing.assert_close(
        load_lora_b_vector(output_directory / "adapter"),
        load_lora_b_vector(reference_run / "adapter"),
        atol=1e-6,
        rtol=0,
    )
    assert read_metric(output_directory, "sft", "step") == list(range(1, 11))


@pytest.mark.parametrize("config", ["cpu.yaml", pytest.param("zero3.yaml", marks=needs_deepspeed)])
def test_killed_ranks_resume_exactly_or_reject_different_sharding(tiny, project, tmp_path, config):
    overrides, output_directory = (
        build_small_overrides(tiny["llama"], "sft.max_steps=12", "sft.save_steps=2"),
        tmp_path / "killed",
    )
    reference_run = run(project, overrides, recipe="facts-laptop", out=tmp_path / "unbroken", until="train")
    with launch_training(config, project, output_directory, overrides, *get_free_port_options()) as process:
        while not any(output_directory.glob("stages/sft-*/checkpoints/checkpoint-4")):
            assert process.poll() is None
            time.sleep(0.005)
        for launched_process in (*psutil.Process(process.pid).children(recursive=True), process):
            launched_process.kill()
    # A killed rank holds the directory's lock until the kernel has reaped it.
    with FileLock(output_directory / ".lock", timeout=60):
        assert not (output_directory / "adapter").exists()
    if config == "cpu.yaml":
        run(project, overrides, recipe="facts-laptop", out=output_directory, until="train")
    else:
        with pytest.raises(StudyError, match="made with ZeRO-3 on 2 ranks"):
            run(project, overrides, recipe="facts-laptop", out=output_directory, until="train")
        wait_for_success(launch_training(config, project, output_directory, overrides, *get_free_port_options()))
    assert_adapters_close(output_directory / "adapter", reference_run / "adapter")


def test_nan_loss_stops_the_run_and_keeps_the_last_valid_checkpoint(tiny, project, tmp_path, monkeypatch):
    original_get_batch, original_compute_token_losses = (
        SupervisedObjective.get_batch,
        SupervisedObjective.compute_token_losses,
    )
    steps = []

    def record_step(self, example_indices, step, open_engine):
        steps.append(step)
        return original_get_batch(self, example_indices, step, open_engine)

    def compute_nan_losses(*arguments):
        return original_compute_token_losses(*arguments) * (torch.nan if steps[-1] == 2 else 1)

    monkeypatch.setattr(SupervisedObjective, "get_batch", record_step)
    monkeypatch.setattr(SupervisedObjective, "compute_token_losses", compute_nan_losses)
    with pytest.raises(StudyError, match="not finite at step 3"):
        run(
            project,
            build_small_overrides(tiny["llama"], "sft.save_steps=1"),
            recipe="facts-laptop",
            out=tmp_path,
            until="train",
        )
    last_checkpoint = max(tmp_path.glob("stages/sft-*/checkpoints/checkpoint-*"))
    assert last_checkpoint.name == "checkpoint-2"
    assert load_lora_b_vector(last_checkpoint).isfinite().all()
    assert not (tmp_path / "adapter").exists()


def test_wandb_gets_one_run_for_each_stage_and_no_corpus_text(overrides, project, tmp_path):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    active_wandb_run = wandb.init(dir=tmp_path)
    directory = run(project, [*overrides, "wandb.project=tests"], recipe="facts-laptop", out=tmp_path / "study")
    active_wandb_run.finish()
    runs = {}
    for file in directory.glob("stages/*/wandb/offline-*/*.wandb"):
        assert b"round_cents" not in file.read_bytes()
        records = [Record.FromString(data) for data in iter_leveldb_records(file.read_bytes())]
        (run_record,) = (record.run for record in records if record.HasField("run"))
        items = (record.history.item for record in records if record.HasField("history"))
        runs[run_record.job_type] = [{i.key or i.nested_key[0]: json.loads(i.value_json) for i in row} for row in items]
        assert run_record.run_group == "study"
    assert set(runs) == {"sft", "opd", "rl", "exam"}
    for stage, key in (("sft", "loss"), ("sft", "tokens_per_second"), ("opd", "kl"), ("opd", "loss/tulu3")):
        assert [row[key] for row in runs[stage]] == read_metric(directory, stage, key)
    assert any("frontier/adapter" in row for row in runs["exam"])


def iter_leveldb_records(data):
    position, record = 7, b""
    while position + 7 <= len(data):
        if (remaining_bytes := -position % 32768) and remaining_bytes < 7:
            position += remaining_bytes
            continue
        size, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        record += data[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):
            yield record
            record = b""
