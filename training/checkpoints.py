"""Resumes from the last complete checkpoint, and saves one on SIGTERM."""

import errno
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..core.errors import ConfigError, DataError, TrainingError
from ..core.io import convert_write_errors, read_json, write_json
from .trainers import PackedTrainer


def find_last_checkpoint(directory: Path, trainer: PackedTrainer) -> str | None:
    # DeepSpeed stores its optimizer in one shard for each rank.
    plugin = trainer.accelerator.state.deepspeed_plugin
    sharding = f"ZeRO-{plugin.zero_stage} on {trainer.args.world_size} ranks" if plugin else "no DeepSpeed"
    complete_checkpoints = sorted(
        filter(_is_complete_checkpoint, directory.glob("checkpoint-*")), key=lambda path: int(path.name.split("-")[1])
    )
    if complete_checkpoints and (saved_sharding := read_json(directory / "sharding.json")) != sharding:
        raise ConfigError(
            f"The checkpoints in {directory} were made with {saved_sharding}. Resume with that setup, not {sharding}."
        )
    if trainer.is_world_process_zero():
        # An incomplete checkpoint would count towards `save_total_limit` and displace a complete one.
        for path in set(directory.glob("checkpoint-*")) - set(complete_checkpoints):
            shutil.rmtree(path)
        write_json(directory / "sharding.json", sharding)
    return str(complete_checkpoints[-1]) if complete_checkpoints else None


@contextmanager
def explain_resource_errors(stage_directory: Path) -> Iterator[None]:
    """Raise TrainingError if memory runs out, or if the disk or quota of `stage_directory` is full."""
    try:
        with convert_write_errors(stage_directory):
            yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TrainingError(
            f"The disk or quota of {stage_directory} is full. Free disk space, then rerun the command to resume."
        ) from error
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        raise TrainingError(
            "Out of memory. Pass --checkpointing or a lower --pack-tokens, or launch with zero3.yaml; "
            "the run then resumes from its last checkpoint."
        ) from error


@contextmanager
def stop_on_sigterm(trainer: PackedTrainer) -> Iterator[None]:
    """Handle SIGTERM by having `trainer` finish the current step, save a checkpoint and stop."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: setattr(trainer, "stop_requested", True))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _is_complete_checkpoint(checkpoint: Path) -> bool:
    """Return whether `checkpoint` has a valid trainer_state.json, which the Trainer writes last."""
    try:
        return bool(read_json(checkpoint / "trainer_state.json"))
    except (OSError, DataError):
        return False
