"""A model by name: its pinned revision, its config, its tokenizer and its weights."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from ..core.console import log_info
from ..core.errors import ModelError
from ..core.hardware import has_gpu, keep_freed_memory
from ..core.hashing import compute_cached_file_hash, compute_hash
from ..core.io import JsonObject, read_json
from ..core.urls import strip_url_credentials
from ..recipes.model import ChatModelConfig

if TYPE_CHECKING:
    import torch
    from tokenizers import Tokenizer
    from transformers import PreTrainedModel, TokenizersBackend

    from .families.base import ChatFormat, ModelFamily


@dataclass(frozen=True)
class PretrainedModelRef:
    name: str
    revision: str
    """A hub commit, or a hash of the full content of the files in a local directory."""
    config_file: Path
    is_local: bool

    @classmethod
    def resolve_name(cls, name: str, revision: str | None = None) -> "PretrainedModelRef":
        directory = Path(name).expanduser().resolve()
        if directory.is_dir():
            if not (directory / "config.json").is_file():
                raise ModelError(f"The model directory {name} has no config.json.")
            file_hashes = [(path.name, compute_cached_file_hash(path)) for path in _list_model_files(directory)]
            return cls(str(directory), compute_hash(file_hashes), directory / "config.json", True)
        from huggingface_hub import hf_hub_download

        name, _, name_revision = strip_url_credentials(name).partition("@")
        try:
            config_file = Path(hf_hub_download(name, "config.json", revision=revision or name_revision or None))
        except Exception as error:
            reason = str(error).strip().splitlines()[0]
            raise ModelError(
                f"The model '{name}' is not a local directory, and the hub lookup failed: {reason}"
            ) from error
        return cls(name, config_file.parent.name, config_file, False)

    @classmethod
    def find_on_disk(cls, name: str, revision: str | None = None) -> "PretrainedModelRef | None":
        """Return the model if `name` is a model directory or is in the hub cache. Nothing is downloaded."""
        if (Path(name).expanduser() / "config.json").is_file():
            return cls.resolve_name(name)
        from huggingface_hub import try_to_load_from_cache

        # A path that no longer exists is not a valid hub id.
        with suppress(ValueError):
            if isinstance(config_file := try_to_load_from_cache(name, "config.json", revision=revision), str):
                return cls(name, Path(config_file).parent.name, Path(config_file), False)
        return None

    def list_files(self) -> list[Path]:
        """Return the config, tokenizer and weight files that are on disk."""
        return _list_model_files(self.config_file.parent)

    def compute_weights_hash(self) -> str | None:
        """Return a hash of the weight files, equal for a hub model and a local copy. None if they are not on disk."""
        directory = self.config_file.parent
        paths = [directory / "model.safetensors"]
        if not paths[0].is_file() and (index_path := directory / "model.safetensors.index.json").is_file():
            paths = [directory / name for name in sorted(set(read_json(index_path)["weight_map"].values()))]
        return compute_hash(list(map(compute_cached_file_hash, paths))) if all(map(Path.is_file, paths)) else None

    @property
    def identity(self) -> str:
        return self.revision if self.is_local else f"{self.name}@{self.revision}"

    @property
    def hub_revision(self) -> str | None:
        return None if self.is_local else self.revision

    @property
    def is_multimodal(self) -> bool:
        return "text_config" in read_json(self.config_file)

    @property
    def is_quantized(self) -> bool:
        return any(config.get("quantization_config") for config in (read_json(self.config_file), self.config))

    @property
    def family(self) -> "ModelFamily":
        from .families.registry import get_family

        return get_family(self.meta_model.config)

    @property
    def chat_format(self) -> "ChatFormat":
        return self.family.get_chat_format(str(self.tokenizer.chat_template))

    @cached_property
    def config(self) -> dict[str, Any]:
        """The config of the text layers, as it is in config.json."""
        config = read_json(self.config_file)
        if not isinstance(config, dict):
            raise ModelError(f"{self.config_file} is not a model's config.")
        return config.get("text_config", config)

    @cached_property
    def eos_token_ids(self) -> frozenset[int]:
        """Every `eos_token_id` in config.json, its `text_config`, and generation_config.json if the model has one."""
        configs = [read_json(self.config_file), self.config]
        if generation_config_file := self._find_optional_file("generation_config.json"):
            configs.append(read_json(generation_config_file))
        token_ids: set[int] = set()
        for config in configs:
            value = config.get("eos_token_id") if isinstance(config, dict) else None
            values = value if isinstance(value, list) else [] if value is None else [value]
            if not all(isinstance(token_id, int) for token_id in values):
                raise ModelError(f"{self.name} has eos_token_id={value!r}. Expected an integer or a list of integers.")
            token_ids.update(values)
        return frozenset(token_ids)

    def _find_optional_file(self, filename: str) -> Path | None:
        """Return the path of `filename`, or None if the model lacks it or it is not cached while offline."""
        path = self.config_file.with_name(filename)
        if not path.is_file() and not self.is_local:
            from huggingface_hub import hf_hub_download
            from huggingface_hub.errors import EntryNotFoundError

            with suppress(EntryNotFoundError):
                return Path(hf_hub_download(self.name, filename, revision=self.revision))
        return path if path.is_file() else None

    @cached_property
    def tokenizer(self) -> "TokenizersBackend":
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(self.name, revision=self.hub_revision, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise ModelError(f"Can't load the tokenizer of {self.name}: {error}") from error

    def count_tokens(self, text: str) -> int:
        """Count the tokens of `text` without transformers, whose import takes longer than all of AST datagen."""
        return len(self._backend_tokenizer.encode(text, add_special_tokens=False))

    @cached_property
    def _backend_tokenizer(self) -> "Tokenizer":
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        try:
            name = "tokenizer.json"
            file = Path(self.name, name) if self.is_local else hf_hub_download(self.name, name, revision=self.revision)
            return Tokenizer.from_file(str(file))
        except Exception as error:
            raise ModelError(f"Can't load the tokenizer.json of {self.name}: {error}") from error

    @cached_property
    def parameters(self) -> int:
        """The number of parameters that each token passes through."""
        return self.family.count_active_parameters(self.meta_model)

    @property
    def adapter_parameters_per_rank(self) -> int:
        targets = self.family.get_lora_targets(self.meta_model).values()
        return sum(sum(module.get_parameter("weight").shape) for module in targets)

    @cached_property
    def meta_model(self) -> "PreTrainedModel":
        """The text model on the meta device, which has every module and shape and allocates no weights."""
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        try:
            config = AutoConfig.from_pretrained(self.config_file.parent, trust_remote_code=False).get_text_config()
            with torch.device("meta"):
                return AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        except ValueError as error:
            raise ModelError(
                f"{self.name} is a '{self.config.get('model_type')}' model, which transformers can't build as a "
                f"causal language model without remote code: {str(error).strip().splitlines()[0]}"
            ) from error

    def get_processor_files(self) -> list[Path]:
        """Return a multimodal model's image and video settings, without which vLLM won't load it."""
        from huggingface_hub import snapshot_download

        pattern = "*processor_config.json"
        if self.is_multimodal and not self.is_local:
            snapshot_download(self.name, revision=self.revision, allow_patterns=pattern)
        return sorted(self.config_file.parent.glob(pattern))

    def check_supported(self) -> None:
        """Raise ModelError unless this is a causal language model. Log once if it takes the plain path."""
        config = self.meta_model.config
        is_bidirectional = getattr(config, "use_bidirectional_attention", None) in (True, "all")
        if is_bidirectional or self.config.get("is_encoder_decoder") or getattr(config, "is_causal", None) is False:
            raise ModelError(f"{self.name} has bidirectional attention. Set model= to a causal language model.")
        if reason := self.family.get_plain_path_reason(config):
            _log_plain_path(self.name, reason)

    def load_model(self, dtype: "torch.dtype", device: "torch.device | str | None" = None) -> "PreTrainedModel":
        """Load the text layers and the output head, prepared for the packed or the plain path."""
        import transformers
        from transformers.utils import logging

        from .attention.layout import prepare_model
        from .modules import extract_text_model

        self.check_supported()
        logging.disable_progress_bar()
        if not has_gpu():
            keep_freed_memory()
        config = transformers.AutoConfig.from_pretrained(self.config_file.parent, trust_remote_code=False)
        is_causal_lm = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        loader = transformers.AutoModelForCausalLM if is_causal_lm else transformers.AutoModelForImageTextToText
        try:
            loaded: Any = loader.from_pretrained(
                self.name,
                revision=self.hub_revision,
                dtype=dtype,
                device_map=device,
                use_safetensors=True,
                trust_remote_code=False,
                # The default fetches kernels from the hub, which is remote code.
                use_kernels=False,
                output_loading_info=True,
            )
        except (OSError, SafetensorError) as error:
            raise ModelError(f"Can't load the weights of {self.name}: {error}") from error
        model, report = loaded
        if report["missing_keys"]:
            raise ModelError(f"{self.name} lacks weights such as {min(report['missing_keys'])}.")
        if model.config.get_text_config() is not model.config:
            model = extract_text_model(model)
        prepare_model(model)
        return model


def get_chat_identity(chat: ChatModelConfig) -> JsonObject:
    """Return all that determines the replies of `chat`, which includes the weights of a model that is loaded here."""
    return (
        chat.get_identity()
        if chat.url
        else chat.get_identity() | {"weights": PretrainedModelRef.resolve_name(chat.model).identity}
    )


@cache
def _log_plain_path(name: str, reason: str) -> None:
    log_info(
        f"{name} takes the slower plain path, because {reason}: training doesn't pack sequences, and the "
        "transformers engine generates one reply at a time."
    )


def _list_model_files(directory: Path) -> list[Path]:
    suffixes = (".json", ".jinja", ".safetensors")
    return sorted(path for path in directory.iterdir() if path.suffix in suffixes and path.is_file())
