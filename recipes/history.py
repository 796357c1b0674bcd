"""Recipe keys of the `history` and `commits` sources."""

from pydantic import NonNegativeInt, PositiveInt

from .base import BaseConfig, Fraction


class HistoryDataConfig(BaseConfig):
    commits: PositiveInt = 50000
    """Commits to learn from. Recent ones, and those that also change tests, come first."""
    held_out: NonNegativeInt = 100
    """The latest commits, which form a part of the generated exam. At most a fifth of all usable commits."""
    pairs: NonNegativeInt = 50000
    """Closed-book pairs in `history`. The source `commits` has one for every commit."""
    episodes: PositiveInt = 2000
    """Demonstrations with tools."""
    tasks: PositiveInt = 8000
    """Tasks for `rl` and rejection sampling."""
    issues: NonNegativeInt = 2000
    """Commit messages that the teacher, if there is one, rewrites as issues. Each is one request."""
    mutants: NonNegativeInt = 200
    """Faults for which tests are run, if `sandbox.python` is set and has pytest."""
    faults: NonNegativeInt = 2000
    """Tasks from failing tests and tracebacks. They fill what the commits leave of `pairs`, `episodes` and `tasks`."""
    functions: bool = True
    """Whether closed-book answers name the changed functions as well as the files."""
    read_share: Fraction = 0.5
    """Share of the demonstrations that read the best hit before they answer."""
