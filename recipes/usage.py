"""Recipe keys of the `usage` source and of the sandbox."""

import os
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt, field_validator

from .base import BaseConfig, Fraction, Positive


class UsageDataConfig(BaseConfig):
    examples: NonNegativeInt = 4000
    """Functions to try from doctests, documentation and tests. Each API gets one before any gets a second."""
    docstrings: Literal["written", "extracted"] = "written"
    """Whether a model describes each of those, or its docstring quotes the summaries of the API that it calls."""
    snippets: NonNegativeInt = 4
    """Functions that the model, or the teacher if there is one, writes for each public symbol."""
    symbols: PositiveInt | None = 1000
    """Public symbols that get snippets and, if they have no example, a call on other examples' inputs; all if unset."""
    episodes: NonNegativeInt = 2000
    """Demonstrations with tools. Every task is also trained without tools."""
    repairs: Fraction = 0.3
    """The share of demonstrations that try a faulty call first, and fix it if it raises."""
    held_out: NonNegativeInt = 50
    """Tasks for the generated exam. Unless this is 0, an eighth of all solutions is never trained on."""


class SandboxConfig(BaseConfig):
    python: str | None = None
    """The interpreter that has the corpus's dependencies. The corpus's code never runs unless this is set."""
    timeout_seconds: Positive = 30
    """The time limit of one program or one task's tests, including its imports."""
    memory_gb: Positive = 4
    """The address space of one process, in GiB."""

    @field_validator("python")
    @classmethod
    def make_path_absolute(cls, python: str | None) -> str | None:
        """Keep a stored path valid in another working directory. Resolving its links would lose the venv."""
        return os.path.abspath(os.path.expanduser(python)) if python and os.sep in python else python or None
