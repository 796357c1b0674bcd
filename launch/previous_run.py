"""The outputs of the previous run that a re-study reads."""

from pathlib import Path

from ..core.errors import ConfigError
from ..core.io import read_json_as
from ..core.manifest import SourceSummary
from ..core.run_directory import RunDirectory
from ..datagen.snapshot import CorpusSnapshot
from ..datagen.sources.replay import get_replay_name
from .stored_recipe import load_stored_recipe

UNVERIFIED = "kept unverified"
"""The key in a stage's filter counts for MBPP traces whose tests were not run."""


class PreviousRun:
    """A completed run on an earlier version of the corpus."""

    def __init__(self, path: str | Path) -> None:
        self.directory = RunDirectory.open_existing(Path(path).expanduser())
        self.manifest = self.directory.read_manifest()
        if not self.directory.adapter.is_dir():
            raise ConfigError(f"{path} has no finished adapter to continue training from.")
        self.snapshot = read_json_as(self.directory.path / "data/ledger.json", CorpusSnapshot)

    def get_row_files(self, source: str) -> list[Path]:
        """Return the row files of `source`: the one this run generated and the one it replayed from its predecessor."""
        stage_paths = (self.manifest.source_directories.get(name) for name in (source, get_replay_name(source)))
        return [self.directory.path / stage_path / "rows.jsonl" for stage_path in stage_paths if stage_path]

    def has_verified_traces(self) -> bool:
        """Return whether every MBPP trace in `get_row_files("mbpp")` is known to have passed its tests."""
        summaries = (read_json_as(file.with_name("summary.json"), SourceSummary) for file in self.get_row_files("mbpp"))
        return load_stored_recipe(self.directory).data.mbpp.verify and not any(
            UNVERIFIED in summary.filter_counts for summary in summaries
        )
