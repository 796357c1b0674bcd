"""The prompt templates of the environments, and those that determine an episode."""

from ..agent.loop import PROMPTS as AGENT_PROMPTS
from ..core.templates import TemplateLoader
from ..models.chat.renderer import PROMPTS as CHAT_PROMPTS

PROMPTS = TemplateLoader(__file__)


def read_harness_templates() -> dict[str, str]:
    """Return every template that the policy can see in an episode, for the key of a stage that runs episodes."""
    templates = CHAT_PROMPTS.read_templates() | AGENT_PROMPTS.read_templates() | PROMPTS.read_templates()
    del templates["judge.jinja"]
    return templates


def read_system_templates() -> dict[str, str]:
    """Return the templates of the system prompt, including its guide to the text protocol."""
    return CHAT_PROMPTS.read_templates() | AGENT_PROMPTS.read_templates("system*")


def read_judge_templates() -> dict[str, str]:
    return PROMPTS.read_templates("judge*")
