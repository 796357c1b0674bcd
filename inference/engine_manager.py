"""Selects, plans and starts engines, and keeps at most one model's engine on the device."""

import importlib.util
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..core.container_limits import get_memory_limit
from ..core.errors import ConfigError
from ..core.hardware import Hardware, free_cached_memory, has_gpu
from ..models.chat.messages import create_user_message
from ..models.pretrained import PretrainedModelRef
from .engine import BoundEngine, InferenceEngine
from .policy_model import PolicyModel, get_max_context_tokens
from .vllm_plan import DeviceBudget, VllmPlan, plan_vllm

VLLM_MAX_PRESENCE_PENALTY = 2
_PROBE_PROMPT = "Which file defines the main class, and what are its parameters?"


@dataclass(frozen=True)
class EngineRequirements:
    """What a command needs from the policy model's engine. vLLM fixes both at startup."""

    max_lora_rank: int
    training_bytes: int | None = None
    """If set, the engine sleeps during training, and leaves this much memory to the trainer while it samples."""


class EngineManager:
    def __init__(self, policy: PolicyModel, hardware: Hardware, requirements: EngineRequirements) -> None:
        self.policy, self.hardware, self._requirements = policy, hardware, requirements
        self._loaded: tuple[PretrainedModelRef, InferenceEngine] | None = None
        self._vllm_plans: dict[PretrainedModelRef, VllmPlan] = {}

    def get_context_tokens(self, model: PretrainedModelRef) -> int:
        """Return the token limit for prompt plus reply. It depends on the device only for a local teacher or judge."""
        if model != self.policy.base and self._uses_local_vllm(model):
            return self._get_vllm_plan(model).max_model_len
        return self._get_requested_context_tokens(model)

    def check_engine(self, model: PretrainedModelRef | None = None) -> None:
        """Raise ConfigError if the engine for `model`, by default the policy model, can't start or sample."""
        model = model or self.policy.base
        penalty = self.policy.harness.sampling.presence_penalty
        if model == self.policy.base and self.uses_vllm and abs(penalty) > VLLM_MAX_PRESENCE_PENALTY:
            raise ConfigError(
                f"harness.sampling.presence_penalty={penalty:g} is outside vLLM's range of "
                f"-{VLLM_MAX_PRESENCE_PENALTY} to {VLLM_MAX_PRESENCE_PENALTY}. Change it, or use --engine transformers."
            )
        if self._uses_server(model):
            return
        is_vllm = self._uses_local_vllm(model)
        if not is_vllm:
            model.check_supported()
        weight_bytes = model.meta_model.num_parameters() * self.hardware.dtype.itemsize
        if not is_vllm:
            self.hardware.check_memory(weight_bytes, f"Loading {model.name}", "Choose a smaller or a hosted model.")
        elif self._get_vllm_plan(model).enable_sleep_mode and weight_bytes > get_memory_limit():
            raise ConfigError(
                f"During training, vLLM keeps {weight_bytes / 1e9:,.0f} GB of weights in host memory, and this process "
                f"may use {get_memory_limit() / 1e9:,.0f} GB. Raise that limit, or pass a server's URL to --engine."
            )

    @property
    def uses_vllm(self) -> bool:
        """Whether vLLM samples from the policy model, in this process or as a server."""
        return self._uses_server(self.policy.base) or self._uses_local_vllm(self.policy.base)

    def get_engine(self, model: PretrainedModelRef) -> InferenceEngine:
        if self._loaded is None or self._loaded[0] != model:
            self.close_engine()
            self._loaded = model, self._start_engine(model)
        return self._loaded[1]

    def bind_engine(self, model: PretrainedModelRef, adapter: Path | None) -> BoundEngine:
        """Return the engine of `model` with `adapter`. Another adapter is freed when its requests have finished."""
        engine = self.get_engine(model)
        handle = next((handle for handle in engine.adapters if handle.path == adapter), None)
        if adapter and handle is None:
            engine.unload_all_adapters()
            probe_ids = self.policy.get_renderer().render_prompt([create_user_message(_PROBE_PROMPT)])
            handle = engine.load_adapter(adapter, probe_ids)
        return BoundEngine(engine, handle)

    def suspend_engine(self) -> None:
        """Free the device for training. An engine that can sleep is kept for later stages, and any other is closed."""
        if self._loaded and self._loaded[0] == self.policy.base and self._loaded[1].can_sleep:
            self._loaded[1].sleep()
            free_cached_memory()
        else:
            self.close_engine()

    def close_engine(self) -> None:
        """Close the engine and free its memory."""
        if self._loaded:
            self._loaded[1].close()
        self._loaded = None
        free_cached_memory()

    def _get_requested_context_tokens(self, model: PretrainedModelRef) -> int:
        return self.policy.context_tokens if model == self.policy.base else get_max_context_tokens(model)

    def _uses_server(self, model: PretrainedModelRef) -> bool:
        return bool(self.hardware.engine_url) and model == self.policy.base

    def _uses_local_vllm(self, model: PretrainedModelRef) -> bool:
        # vLLM sets up a process group of its own, which would conflict with the launcher's.
        is_single_rank = int(os.environ.get("WORLD_SIZE", 1)) == 1
        if self.hardware.engine == "vllm" and not is_single_rank:
            raise ConfigError("With several ranks, run vLLM as a server and pass its URL to --engine.")
        is_usable = is_single_rank and has_gpu() and importlib.util.find_spec("vllm") is not None
        # vLLM's LoRA kernels for GPUs have no float32.
        is_default = self.hardware.engine == "auto" and is_usable and self.hardware.dtype.itemsize == 2
        return self.hardware.engine == "vllm" or is_default

    @cached_property
    def _free_device_bytes(self) -> int:
        """Measured once, in preflight, before this process has loaded a model."""
        return self.hardware.get_capacity_bytes()

    def _get_vllm_plan(self, model: PretrainedModelRef) -> VllmPlan:
        if model not in self._vllm_plans:
            self._vllm_plans[model] = self._plan_vllm(model)
        return self._vllm_plans[model]

    def _plan_vllm(self, model: PretrainedModelRef) -> VllmPlan:
        is_policy, item_bytes = model == self.policy.base, self.hardware.dtype.itemsize
        if has_gpu() and item_bytes != 2:
            raise ConfigError(
                "--engine vllm needs --precision bfloat16 on a GPU. Use --engine transformers for float32."
            )
        training_bytes = self._requirements.training_bytes if is_policy else None
        # A CPU has no sleep mode, so vLLM gets half of the memory throughout.
        free_bytes = self._free_device_bytes if has_gpu() else self._free_device_bytes // 2
        budget = DeviceBudget(
            self.hardware.get_total_bytes(), free_bytes, training_bytes or 0, has_gpu() and training_bytes is not None
        )
        requested_tokens = self._get_requested_context_tokens(model)
        max_lora_rank = self._requirements.max_lora_rank if is_policy else 1
        return plan_vllm(model, item_bytes, requested_tokens, max_lora_rank, budget, may_shorten=not is_policy)

    def _start_engine(self, model: PretrainedModelRef) -> InferenceEngine:
        self.check_engine(model)
        if self.hardware.engine_url and self._uses_server(model):
            from .vllm import VllmServer

            return VllmServer(self.hardware.engine_url, model)
        if self._uses_local_vllm(model):
            from .vllm import VllmEngine

            return VllmEngine(model, self.hardware.dtype, self._get_vllm_plan(model))
        from .local.engine import TransformersEngine

        return TransformersEngine(model.load_model(self.hardware.dtype, self.hardware.device))
