"""Gemma 3's text model: sliding-window and full layers, and an optional soft cap on the logits."""

from transformers import PreTrainedModel

from ..compilation import GatedMlp
from .base import ModelFamily, OutputHead


class Gemma3Family(ModelFamily):
    model_types = frozenset({"gemma3_text"})
    gated_mlps = (GatedMlp("Gemma3MLP"),)

    def get_output_head(self, model: PreTrainedModel) -> OutputHead:
        return super().get_output_head(model)._replace(soft_cap=model.config.final_logit_softcapping)
