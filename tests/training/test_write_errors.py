"""Each library that writes part of a checkpoint reports a full disk in its own way."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from support.projects import write_files
from tokenizers import Tokenizer, models

from studyhall.core.errors import StudyError
from studyhall.core.io import write_atomically
from studyhall.training.checkpoints import explain_resource_errors, find_last_checkpoint

FULL_DEVICE = "/dev/full"
WRITERS = {
    "tokenizer.json": lambda: Tokenizer(models.BPE()).save(FULL_DEVICE),
    "optimizer.pt": lambda: torch.save(torch.zeros(10**5), FULL_DEVICE),
    "scheduler.pt": lambda: torch.save({"step": 1}, FULL_DEVICE),
    "trainer_state.json": lambda: Path(FULL_DEVICE).write_text("{}"),
}


@pytest.mark.skipif(not os.path.exists(FULL_DEVICE), reason=f"there is no {FULL_DEVICE}")
@pytest.mark.parametrize("filename", WRITERS)
def test_full_disk_is_explained_for_each_writer(tmp_path, filename):
    with pytest.raises(StudyError, match=f"{tmp_path} is full"), explain_resource_errors(tmp_path):
        WRITERS[filename]()


def test_other_errors_are_not_reported_as_a_full_disk(tmp_path):
    with pytest.raises(RuntimeError, match="size"), explain_resource_errors(tmp_path):
        torch.zeros(2) + torch.zeros(3)
    with pytest.raises(OSError) as error, write_atomically(tmp_path / "export") as temporary_path:
        save_file({"weight": torch.zeros(1)}, temporary_path / "missing/model.safetensors")
    assert (error.value.errno, error.value.filename) == (errno.ENOENT, str(tmp_path / "export"))


def test_incomplete_checkpoints_are_removed_before_resuming(tmp_path):
    states = {"checkpoint-2": '{"global_step": 2}', "checkpoint-3": '{"global_', "checkpoint-10": ""}
    write_files(tmp_path, {f"{name}/trainer_state.json": text for name, text in states.items()})
    write_files(tmp_path, {"sharding.json": '"no DeepSpeed"'})
    accelerator = SimpleNamespace(state=SimpleNamespace(deepspeed_plugin=None))
    trainer = SimpleNamespace(accelerator=accelerator, is_world_process_zero=lambda: True)
    assert find_last_checkpoint(tmp_path, trainer) == str(tmp_path / "checkpoint-2")
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]
