"""Reads how much of the corpus an adapter's training data covers."""

from pathlib import Path

from pydantic import BaseModel

from ..core.io import read_json_as


class _DataCard(BaseModel):
    coverage: dict[str, tuple[int, int]] = {}


def read_coverage(run_directory: Path) -> dict[str, tuple[int, int]]:
    """Return the covered and total count of each unit, or nothing if `run_directory` has no training questions."""
    path = run_directory / "data" / "card.json"
    coverage = read_json_as(path, _DataCard).coverage if path.is_file() else {}
    return coverage if any(covered_count for covered_count, _ in coverage.values()) else {}
