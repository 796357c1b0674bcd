import os
import socket

import pytest
import torch
import wandb
from datasets import Dataset, config
from support.models import load_float32_model
from support.projects import build_small_overrides, read_jsonl_rows, write_prompts_file

from studyhall.core.errors import StudyError
from studyhall.core.metrics import MetricsLogger
from studyhall.launch.finished_runs import export, report
from studyhall.launch.pipeline import run
from studyhall.models.pretrained import PretrainedModelRef


def test_a_run_on_local_files_looks_up_no_host_and_opens_no_connection(tiny, project, tmp_path, monkeypatch):
    attempts = []

    def record_and_raise(*arguments, **_):
        attempts.append(arguments)
        raise OSError

    Dataset.from_list(read_jsonl_rows(write_prompts_file(tmp_path))).to_parquet(prompts := tmp_path / "prompts.parquet")
    monkeypatch.setattr(config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    monkeypatch.setattr(socket, "getaddrinfo", record_and_raise)
    monkeypatch.setattr(socket.socket, "connect", record_and_raise)
    opd_overrides = [
        "opd.mix.tulu3=1",
        "opd.max_steps=1",
        "opd.batch_size=2",
        "opd.samples=1",
        "opd.max_tokens=2",
        "opd.prompts=4",
    ]
    rl_overrides = ["rl.max_steps=1", "rl.batch_size=1", "rl.samples=2", "rl.max_tokens=2"]
    overrides = build_small_overrides(
        tiny["llama"],
        *opd_overrides,
        *rl_overrides,
        f"datasets.tulu3={prompts}",
        "retention.prompts=1",
        "retention.max_tokens=2",
    )
    directory = run(project, overrides, recipe="facts-laptop", out=tmp_path / "run")
    report([directory])
    export(directory, merged=True)
    assert attempts == []


def test_pickled_weights_are_not_loaded(tiny, tmp_path):
    model = load_float32_model(tiny["llama"])
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(StudyError, match="Can't load the weights"):
        PretrainedModelRef.resolve_name(str(tmp_path)).load_model(torch.float32)


def test_wandb_error_reporting_is_disabled(tmp_path, monkeypatch):
    def fake_init(**_):
        raise wandb.Error(f"reports: {os.environ.get('WANDB_ERROR_REPORTING')}")

    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    monkeypatch.setattr(wandb, "init", fake_init)
    metrics_logger = MetricsLogger("study", "sft", wandb_project="p")
    with pytest.raises(StudyError, match="reports: false"), metrics_logger.open_log(tmp_path):
        pass
