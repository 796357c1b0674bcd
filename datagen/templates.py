"""The prompt templates of data generation."""

from ..core.templates import TemplateLoader

PROMPTS = TemplateLoader(__file__)
