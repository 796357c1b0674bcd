"""Checks that a model is the base on which an adapter was trained."""

from pathlib import Path
from typing import NotRequired, TypedDict

from ...core.console import log_info
from ...core.errors import ModelError
from ...core.hashing import compute_file_hash, compute_hash
from ...core.io import JsonObject, read_json
from ..pretrained import PretrainedModelRef

_FORMAT_1_SAMPLING_THRESHOLD_BYTES = 2**26
_FORMAT_1_SAMPLE_BYTES = 2**20


class BaseModelRecord(TypedDict):
    name: str
    revision: str
    weights: NotRequired[str | None]
    """The hash of the weight files. Absent in format 1."""


def describe_base_model(model: PretrainedModelRef) -> BaseModelRecord:
    """Return the record of `model` that is stored with an adapter trained on it."""
    return {"name": model.name, "revision": model.revision, "weights": model.compute_weights_hash()}


def check_base_model(
    adapter: Path, config: JsonObject, record: BaseModelRecord | None, model: PretrainedModelRef
) -> bool:
    """Raise ModelError if `adapter` was trained on other weights than those of `model`.

    `config` is the adapter's PEFT config, and `record` the stored result of `describe_base_model`, if any.
    Return whether a record made at training time confirms the base.
    """
    name, revision = (
        str(config[field]) if config.get(field) else None for field in ("base_model_name_or_path", "revision")
    )
    record = record or _read_format_1_record(adapter, name)
    if record:
        name, revision = record["name"], record["revision"]
        is_match = _match_record(record, model)
    else:
        is_match = _match_name(name, revision, model) if name else None
    if is_match is None:
        log_info(
            f"Warning: the base of {adapter} ({name or 'not recorded'}) can't be compared with {model.name}, "
            "since their weights are not both on disk. So only the adapter's shapes are checked."
        )
    elif not is_match and model.is_local and name == model.name:
        raise ModelError(
            f"The model in {name} has changed since the adapter {adapter} was trained on it. "
            "Restore the original files, or set model= to a copy of them."
        )
    elif not is_match:
        base = f"{name}@{revision}" if revision and not Path(str(name)).is_absolute() else name
        current = model.name if model.is_local else model.identity
        raise ModelError(f"The adapter {adapter} was trained on {base}, not on {current}. Set model={base}.")
    return bool(record and is_match)


def _read_format_1_record(adapter: Path, base_name: str | None) -> BaseModelRecord | None:
    """Return the `model` entry of the manifest beside `adapter`, if it describes the adapter's base."""
    manifest_path = adapter.with_name("manifest.json")
    if not manifest_path.is_file() or not (adapter / "study.json").is_file():
        return None
    manifest = read_json(manifest_path)
    record = manifest.get("model") if isinstance(manifest, dict) else None
    if not isinstance(record, dict) or record.get("name") != base_name or "revision" not in record:
        return None
    return BaseModelRecord(name=record["name"], revision=record["revision"], weights=record.get("weights"))


def _match_record(record: BaseModelRecord, model: PretrainedModelRef) -> bool | None:
    if record["revision"] == model.revision:
        return True
    if weights_hash := record.get("weights"):
        return weights_hash == model.compute_weights_hash()
    if not Path(record["name"]).is_absolute():
        return _match_name(record["name"], record["revision"], model)
    if model.is_local:
        return record["revision"] == _compute_format_1_revision(model)
    return _match_name(record["name"], None, model)


def _match_name(name: str, revision: str | None, model: PretrainedModelRef) -> bool | None:
    """Compare `model` with the directory or hub id `name`. Return None if its weights are unavailable."""
    is_path = Path(name).is_absolute() or name.startswith((".", "~")) or Path(name).is_dir()
    are_hub_models = not is_path and not model.is_local
    if are_hub_models and name.lower() == model.name.lower() and revision in (None, model.revision):
        return True
    base = PretrainedModelRef.find_on_disk(name, revision)
    if base and base.revision == model.revision:
        return True
    if base and (base_hash := base.compute_weights_hash()) and (model_hash := model.compute_weights_hash()):
        return base_hash == model_hash
    if are_hub_models and (name.lower() != model.name.lower() or len(revision or "") == len(model.revision)):
        return False
    return None


def _compute_format_1_revision(model: PretrainedModelRef) -> str:
    """Return the revision that version 0.1 stored for a local model, which samples each large file."""
    fingerprints: list[tuple[str, str] | tuple[str, int, str]] = []
    for path in model.list_files():
        size = path.stat().st_size
        if size < _FORMAT_1_SAMPLING_THRESHOLD_BYTES:
            fingerprints.append((path.name, compute_file_hash(path)))
            continue
        with path.open("rb") as file:
            file.seek(size // 2)
            fingerprints.append((path.name, size, compute_hash(file.read(_FORMAT_1_SAMPLE_BYTES).hex())))
    return compute_hash(fingerprints)
