"""Engine, precision and memory options of this machine. They are excluded from recipes and stage cache keys."""

import ctypes
import gc
import importlib.util
import os
import platform
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .container_limits import get_memory_limit
from .errors import ConfigError

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Hardware:
    engine: str = field(default_factory=lambda: os.environ.get("STUDYHALL_ENGINE", "auto"))
    """`transformers`, `vllm`, or the URL of a vLLM server. `auto` selects vLLM where it can run."""
    precision: str = field(default_factory=lambda: os.environ.get("STUDYHALL_PRECISION", "auto"))
    """`float32`, `bfloat16`, or `auto`, which selects bfloat16 if the device supports it."""
    pack_tokens: int | None = None
    """Tokens in one forward pass of training."""
    checkpointing: bool | None = None
    """Whether to recompute activations. By default, only as many as the memory limit requires."""

    def __post_init__(self) -> None:
        if self.engine not in ("auto", "transformers", "vllm") and not self.engine_url:
            raise ConfigError(
                f"--engine {self.engine}: the engine must be auto, transformers, vllm, "
                "or a URL such as http://HOST:8000/v1."
            )
        if self.engine == "vllm" and not importlib.util.find_spec("vllm"):
            raise ConfigError("vLLM is not installed. Install studyhall[vllm], or use --engine transformers.")
        if self.precision not in ("auto", "float32", "bfloat16"):
            raise ConfigError(f"--precision {self.precision}: the precision must be auto, float32 or bfloat16.")

    @property
    def engine_url(self) -> str | None:
        return self.engine if self.engine.startswith(("http://", "https://")) else None

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        if self.precision != "auto":
            return getattr(torch, self.precision)
        if has_gpu():
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
        return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32

    @property
    def device(self) -> str:
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if has_gpu() else "cpu"

    def get_total_bytes(self) -> int:
        """Return the physical memory of the device."""
        import psutil
        import torch

        return torch.cuda.mem_get_info(self.device)[1] if has_gpu() else psutil.virtual_memory().total

    def get_capacity_bytes(self) -> int:
        """Return the GPU memory that other processes don't use or, on a CPU, this rank's share of host memory."""
        if not has_gpu():
            return get_memory_limit() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        import torch

        return torch.cuda.mem_get_info(self.device)[0] + torch.cuda.memory_reserved(self.device)

    def check_memory(self, required_bytes: float, operation: str, fix_hint: str) -> None:
        if required_bytes > (capacity_bytes := self.get_capacity_bytes()):
            raise ConfigError(
                f"{operation} needs over {required_bytes / 1e9:,.1f} GB, and this process may use "
                f"{capacity_bytes / 1e9:,.1f} GB of {'GPU' if has_gpu() else 'host'} memory. {fix_hint}"
            )


def has_gpu() -> bool:
    # Importing torch takes seconds, so check for a driver's device file first.
    if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))):
        return False
    import torch

    return torch.cuda.is_available()


def get_free_gpu_bytes() -> int:
    """Return the free GPU memory plus torch's unused cached blocks, which are most of it after a training step."""
    import torch

    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def keep_freed_memory() -> None:
    """Stop glibc from returning large freed blocks to the OS. Their page faults take 20% of a CPU training step."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)


def return_freed_memory() -> None:
    """Return glibc's free blocks to the OS, before a workload whose allocation sizes can't reuse them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def free_cached_memory() -> None:
    """Collect unreachable models, and return the blocks that the host's and the GPU's allocators hold for reuse."""
    gc.collect()
    return_freed_memory()
    if has_gpu():
        import torch

        torch.cuda.empty_cache()
