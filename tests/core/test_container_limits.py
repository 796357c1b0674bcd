import os

import psutil
import pytest
from support.projects import build_small_overrides, write_files

from studyhall.core import container_limits
from studyhall.core.errors import ConfigError
from studyhall.launch.pipeline import run

CGROUP_FILES = {
    "v2 with the limit on an ancestor": {
        "membership": "0::/slurm/job7/step0\n",
        "slurm/job7/memory.max": "300000000\n",
        "slurm/job7/memory.stat": "anon 100000000\nfile 150000000\n",
        "slurm/job7/cpu.max": "150000 100000\n",
        "slurm/job7/step0/memory.max": "max\n",
        "slurm/job7/step0/cpu.max": "max 100000\n",
    },
    "v1 in a container that sees only its own cgroup": {
        "membership": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n",
        "memory/memory.limit_in_bytes": "300000000\n",
        "memory/memory.stat": "cache 150000000\ntotal_rss 100000000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    },
}


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    monkeypatch.setattr(container_limits, "CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(container_limits, "CGROUP_MEMBERSHIP", tmp_path / "cgroup/membership")
    return tmp_path / "cgroup"


@pytest.mark.parametrize("layout", CGROUP_FILES)
def test_limits_are_read_from_the_cgroup(cgroup_root, layout, monkeypatch):
    write_files(cgroup_root, CGROUP_FILES[layout])
    assert container_limits.get_memory_limit() == 300_000_000
    assert container_limits.get_available_memory() == 200_000_000
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 64)
    container_limits.configure_thread_pools()
    assert os.environ["OMP_NUM_THREADS"] == "1"
    assert int(os.environ["GOMP_SPINCOUNT"]) <= 10_000


def test_without_a_cgroup_the_host_and_the_users_variables_apply(cgroup_root, monkeypatch):
    assert container_limits.get_memory_limit() == psutil.virtual_memory().total
    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": "ACTIVE"})
    container_limits.configure_thread_pools()
    assert os.environ == {"OMP_WAIT_POLICY": "ACTIVE"}


def test_preflight_fails_under_a_container_limit_and_names_a_length_that_fits(cgroup_root, tiny, project, tmp_path):
    write_files(cgroup_root, {"membership": "0::/\n", "memory.max": "20000000\n"})
    with pytest.raises(ConfigError, match=r"on 8,192 tokens .* Lower sft\.max_tokens to (\d+)") as error:
        run(project, build_small_overrides(tiny["llama"]), recipe="facts-laptop", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    fitting_tokens = str(error.value).removesuffix(".").split()[-1]
    run(
        project,
        build_small_overrides(tiny["llama"], f"sft.max_tokens={fitting_tokens}"),
        recipe="facts-laptop",
        out=tmp_path / "run",
        dry_run=True,
    )
