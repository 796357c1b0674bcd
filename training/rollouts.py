"""Provides an inference engine with the current weights of the model in training."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from accelerate import Accelerator
from peft import PeftModel
from torch import nn
from trl.models.utils import unwrap_model_for_generation

from ..inference.engine import BoundEngine, InferenceEngine
from ..inference.local.engine import TransformersEngine
from ..models.lora.layers import enable_inference_lora
from ..models.modules import get_causal_lm

_PROBE_TOKEN_IDS = list(range(100, 132))


@contextmanager
def sync_adapter_weights(
    model: nn.Module, accelerator: Accelerator, vllm: InferenceEngine | None
) -> Iterator[BoundEngine]:
    """Yield an inference engine with the current weights of `model`: `vllm` if given, else an in-process engine."""
    # TRL's annotations omit the unwrapped model of a single process, which it also accepts.
    with unwrap_model_for_generation(model, accelerator) as unwrapped_model:  # pyright: ignore[reportArgumentType]
        assert isinstance(unwrapped_model, PeftModel)
        if vllm is None:
            # Closing the engine frees its KV cache before the training step.
            with (
                enable_inference_lora(unwrapped_model),
                closing(TransformersEngine(get_causal_lm(unwrapped_model))) as engine,
            ):
                yield BoundEngine(engine)
            return
        with tempfile.TemporaryDirectory() as directory:
            unwrapped_model.save_pretrained(directory, save_embedding_layers=False)
            # While every lora_B is zero the adapter changes no output, so the probe could not verify it.
            is_trained = any(weight.any() for name, weight in unwrapped_model.named_parameters() if "lora_B" in name)
            try:
                yield BoundEngine(vllm, vllm.load_adapter(Path(directory), _PROBE_TOKEN_IDS) if is_trained else None)
            finally:
                vllm.sleep()
