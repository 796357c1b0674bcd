"""Adapters on disk: finding one, checking it against a model, and converting it to plain LoRA."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import ModelError
from ...core.hashing import compute_file_hash, compute_hash
from ...core.io import read_json, write_atomically, write_json
from ..pretrained import PretrainedModelRef
from .adapter_config import CONFIG, KEY_PREFIX, SCALE_FIELDS, SELECTION_FIELDS, WEIGHTS, read_adapter
from .base_model_check import check_base_model

if TYPE_CHECKING:
    from torch import Tensor, nn


def find_adapter(path: str | Path, model: PretrainedModelRef) -> Path:
    """Return the adapter directory at `path` or in the run directory `path`.

    Raise ModelError unless the adapter was trained on `model` and can be applied to it exactly. No weights are loaded.
    """
    directory = Path(path).expanduser().resolve()
    directory = directory / "adapter" if (directory / "adapter").is_dir() else directory
    if not (directory / CONFIG).is_file() or not (directory / WEIGHTS).is_file():
        raise ModelError(f"{path} holds no adapter: it needs {CONFIG} and {WEIGHTS}.")
    config = read_adapter(directory).config
    # A confirmed base has the right shapes, which saves the import of torch.
    if not check_base_model(directory, config, read_provenance(directory).get("model"), model):
        check_adapter_shapes(directory, model.meta_model)
    return directory


def check_adapter_shapes(adapter: Path, text_model: "nn.Module") -> None:
    """Raise ModelError unless each module that `adapter` updates is in `text_model` with the same weight shape."""
    from ..modules import get_linear_shape

    modules = dict(text_model.named_modules())
    for name, update in read_adapter(adapter).updates.items():
        shape = get_linear_shape(modules.get(name))
        if shape != update.weight_shape:
            problem = f"has shape {shape}" if shape else "is not a linear module"
            raise ModelError(
                f"The adapter {adapter} doesn't fit this model: it updates {name} with shape "
                f"{update.weight_shape}, which {problem} in the model."
            )


def compute_adapter_hash(adapter: Path) -> str:
    """Return a hash of the weights and of each config field that changes the update."""
    config = read_json(adapter / CONFIG)
    # Serialized as text, since the order of patterns is significant.
    scale_settings = [(field, str(config[field])) for field in SCALE_FIELDS if config.get(field)]
    return compute_hash(compute_file_hash(adapter / WEIGHTS), config["r"], config["lora_alpha"], *scale_settings)


def read_provenance(adapter: Path) -> dict[str, Any]:
    """Return what studyhall recorded in training: recipe, corpus, base model and compute. Empty for other adapters."""
    return read_json(adapter / "study.json") if (adapter / "study.json").is_file() else {}


def iter_lora_factors(adapter: Path, scale: float) -> Iterator[tuple[str, "Tensor", "Tensor"]]:
    """Yield each module's name and float32 factors A and B, where `scale * B @ A` is the adapter's update."""
    from safetensors import safe_open

    with safe_open(adapter / WEIGHTS, "pt") as file:
        for name, update in read_adapter(adapter).updates.items():
            lora_a, lora_b = file.get_tensor(update.lora_a_key), file.get_tensor(update.lora_b_key)
            yield name, lora_a.float(), lora_b.float() * (update.scale / scale)


def write_servable(adapter: Path, model: PretrainedModelRef, target: Path) -> Path:
    """Write `adapter` to `target` with one rank and one scale, under the tensor names of the class that vLLM loads."""
    from safetensors.torch import save_file
    from torch.nn.functional import pad

    spec, weights = read_adapter(adapter), {}
    family, is_multimodal = model.family, model.is_multimodal
    for name, lora_a, lora_b in iter_lora_factors(adapter, spec.alpha / spec.rank):
        key, padding = KEY_PREFIX + family.convert_adapter_key(name, is_multimodal), spec.rank - len(lora_a)
        weights[f"{key}.lora_A.weight"] = pad(lora_a, (0, 0, 0, padding))
        weights[f"{key}.lora_B.weight"] = pad(lora_b, (0, padding))
    config = {field: value for field, value in spec.config.items() if field not in SCALE_FIELDS + SELECTION_FIELDS}
    target_modules = sorted({name.rpartition(".")[2] for name in spec.updates})
    with write_atomically(target) as temporary_path:
        overrides = {"r": spec.rank, "target_modules": target_modules, "init_lora_weights": True}
        write_json(temporary_path / CONFIG, config | overrides)
        save_file(weights, temporary_path / WEIGHTS, metadata={"format": "pt"})
    return target
