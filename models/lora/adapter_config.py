"""Reads a PEFT adapter as one low-rank update per linear module, and refuses any adapter that is more than that."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue
from safetensors import SafetensorError, safe_open

from ...core.errors import ModelError
from ...core.io import JsonObject, read_json
from ..families.module_names import convert_to_text_only_name, is_vision_module

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
KEY_PREFIX = "base_model.model."
SCALE_FIELDS = ("use_rslora", "rank_pattern", "alpha_pattern")
"""The fields that change an update's scale from `lora_alpha / r`."""
SELECTION_FIELDS = ("exclude_modules", "layers_to_transform", "layers_pattern")
"""The fields that narrow `target_modules`. The names of the saved tensors already reflect them."""

# Every other field must be unset, so a feature of a later PEFT release is refused and never ignored.
_SUPPORTED_FIELDS = {
    *("peft_type", "r", "lora_alpha", "target_modules", "init_lora_weights", *SCALE_FIELDS, *SELECTION_FIELDS),
    # Metadata.
    *("task_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision", "inference_mode"),
    # No effect on the output of a trained LoRA on torch.nn.Linear.
    *("lora_dropout", "fan_in_fan_out", "runtime_config", "ensure_weight_tying", "megatron_core", "qalora_group_size"),
    *("eva_config", "corda_config", "astra_config", "lora_ga_config", "loftq_config"),
}
# The other initializations (PiSSA, OLoRA, LoftQ and so on) modify the base weights.
_SUPPORTED_INITIALIZATIONS = (None, True, False, "gaussian", "eva", "orthogonal", "nora")
_LORA_KEY = re.compile(rf"{re.escape(KEY_PREFIX)}(?P<module>.+)\.lora_[AB]\.weight")
_LAYER_INDEX = re.compile(r"\.\d+\.")
_MERGE_ADVICE = "Merge it with PEFT's merge_and_unload(), save the result, and set model= to that directory."


@dataclass(frozen=True)
class ModuleUpdate:
    """The update `scale * B @ A` of one linear module."""

    lora_a_key: str
    lora_b_key: str
    rank: int
    scale: float
    weight_shape: tuple[int, int]


@dataclass(frozen=True)
class AdapterSpec:
    config: JsonObject
    updates: dict[str, ModuleUpdate]
    """By module name in the text-only model class."""
    alpha: float
    has_vision_modules: bool
    """Whether it also updates a vision tower, which no text input passes through."""

    @property
    def rank(self) -> int:
        """The largest rank of any module."""
        return max(update.rank for update in self.updates.values())


def read_adapter(adapter: Path) -> AdapterSpec:
    """Parse the config and tensor shapes of `adapter`. Raise ModelError naming any unsupported field or tensor."""
    config, shapes = _read_config(adapter), _read_tensor_shapes(adapter)
    modules = set()
    for key in sorted(shapes):
        match = _LORA_KEY.fullmatch(key)
        if not match or not (_LAYER_INDEX.search(match["module"]) or is_vision_module(match["module"])):
            raise ModelError(
                f"The adapter {adapter} has the tensor {key}. Only LoRA on the linear modules of "
                f"decoder layers is supported. {_MERGE_ADVICE}"
            )
        modules.add(match["module"])
    updates = {
        convert_to_text_only_name(module): _read_update(adapter, config, shapes, module)
        for module in sorted(modules)
        if not is_vision_module(module)
    }
    if not updates:
        raise ModelError(f"{adapter / WEIGHTS} has no LoRA tensor for a decoder layer.")
    alpha = _parse_positive_number(adapter, "lora_alpha", config.get("lora_alpha"))
    return AdapterSpec(config, updates, alpha, has_vision_modules=len(updates) < len(modules))


def _read_config(adapter: Path) -> JsonObject:
    config = read_json(adapter / CONFIG)
    if not isinstance(config, dict):
        raise ModelError(f"{adapter / CONFIG} must be a JSON object.")
    if config.get("peft_type") != "LORA":
        raise ModelError(f"The adapter {adapter} has peft_type={config.get('peft_type')}. Only LORA is supported.")
    unsupported = [field for field, value in config.items() if field not in _SUPPORTED_FIELDS and _is_set(value)]
    if unsupported:
        settings = ", ".join(f"{field}={json.dumps(config[field])}" for field in unsupported)
        method = " (DoRA)" if unsupported == ["use_dora"] else ""
        raise ModelError(f"The adapter {adapter} has {settings}{method}, which is not supported. {_MERGE_ADVICE}")
    if (initialization := config.get("init_lora_weights")) not in _SUPPORTED_INITIALIZATIONS:
        raise ModelError(
            f"The adapter {adapter} has init_lora_weights={initialization}, which is not supported: methods such as "
            "PiSSA modify the base weights. Convert it to plain LoRA with PEFT's "
            "save_pretrained(path_initial_model_for_weight_conversion=...), or merge it and set model= to the result."
        )
    return config


def _is_set(value: JsonValue) -> bool:
    return bool(value) and value != "none"


def _read_tensor_shapes(adapter: Path) -> dict[str, list[int]]:
    try:
        with safe_open(adapter / WEIGHTS, "numpy") as file:
            return {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ModelError(f"{adapter / WEIGHTS} is cut off or damaged: {error}") from error


def _read_update(adapter: Path, config: JsonObject, shapes: dict[str, list[int]], module: str) -> ModuleUpdate:
    rank = _resolve_number(adapter, config, "r", "rank_pattern", module)
    alpha = _resolve_number(adapter, config, "lora_alpha", "alpha_pattern", module)
    lora_a_key, lora_b_key = (f"{KEY_PREFIX}{module}.lora_{factor}.weight" for factor in "AB")
    a_shape, b_shape = shapes.get(lora_a_key, []), shapes.get(lora_b_key, [])
    if len(a_shape) != 2 or len(b_shape) != 2 or not a_shape[0] == b_shape[1] == rank:
        raise ModelError(
            f"The adapter {adapter} has rank {rank} for {module} in {CONFIG}, "
            f"but lora_A has shape {a_shape or 'none'} and lora_B has shape {b_shape or 'none'}."
        )
    scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
    return ModuleUpdate(lora_a_key, lora_b_key, a_shape[0], scale, (b_shape[0], a_shape[1]))


def _resolve_number(adapter: Path, config: JsonObject, field: str, pattern_field: str, module: str) -> float:
    """Return the value of the first pattern in `pattern_field` that matches `module`, else `field`, as PEFT does."""
    patterns = config.get(pattern_field) or {}
    error_message = f"{adapter / CONFIG}: {pattern_field} must map regular expressions to numbers."
    if not isinstance(patterns, dict):
        raise ModelError(error_message)
    try:
        matches = [value for pattern, value in patterns.items() if re.match(rf"(.*\.)?({pattern})$", module)]
    except re.error as error:
        raise ModelError(error_message) from error
    default = _parse_positive_number(adapter, field, config.get(field))
    numbers = [_parse_positive_number(adapter, pattern_field, value) for value in matches]
    return numbers[0] if numbers else default


def _parse_positive_number(adapter: Path, field: str, value: JsonValue) -> float:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ModelError(f"{adapter / CONFIG} has {field}={json.dumps(value)}. Expected a positive number.")
    return value
