"""The prompt templates of evaluation."""

from ..core.templates import TemplateLoader

PROMPTS = TemplateLoader(__file__)
