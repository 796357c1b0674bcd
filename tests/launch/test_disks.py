"""Real read-only and full file systems, which bubblewrap mounts without privileges."""

import shlex
import subprocess

import pytest
from support.projects import CLI_COMMAND, build_small_overrides

from studyhall.environments import sandbox
from studyhall.launch.pipeline import run

pytestmark = pytest.mark.skipif(not sandbox.is_available(), reason="bubblewrap doesn't work here")


def run_with_mounts(mounts, script):
    command = ["bwrap", "--dev-bind", "/", "/", *map(str, mounts), "sh", "-c", script]
    return subprocess.run(command, capture_output=True, text=True)


def test_read_only_disk_is_reported_before_any_work(tiny, project, tmp_path):
    command = shlex.join(
        [
            *CLI_COMMAND,
            "datagen",
            str(project),
            "--recipe=facts-laptop",
            *build_small_overrides(tiny["llama"]),
            "--out",
            f"{tmp_path}/run",
        ]
    )
    result = run_with_mounts(["--ro-bind", tmp_path, tmp_path], command)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"Error: {tmp_path}/run: Read-only file system. --out")


def test_run_resumes_to_same_adapter_after_disk_fills(tiny, project, tmp_path):
    overrides, weights_path = (
        build_small_overrides(tiny["llama"], "sft.save_steps=1"),
        "adapter/adapter_model.safetensors",
    )
    reference_run = run(project, overrides, recipe="facts-laptop", out=tmp_path / "unbroken", until="train")
    (disk := tmp_path / "disk").mkdir()
    train_command = shlex.join(
        [*CLI_COMMAND, "train", str(project), "--recipe=facts-laptop", *overrides, "--out", f"{disk}/run"]
    )
    script = f"head -c 1520000 /dev/zero > {disk}/filler; {train_command}; rm {disk}/filler; {train_command}"
    result = run_with_mounts(
        ["--size", 2_000_000, "--tmpfs", disk],
        f"{script} && cmp {disk}/run/{weights_path} {reference_run}/{weights_path}",
    )
    assert "is full. Free disk space, then rerun the command to resume." in result.stderr
    assert "Traceback" not in result.stderr
    assert result.returncode == 0
