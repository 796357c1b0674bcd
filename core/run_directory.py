"""The run directory: its manifest, marker file, lock and published outputs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import JsonValue

from .console import is_main_process
from .errors import ConfigError, DataError
from .io import read_json, read_json_as, write_atomically, write_json
from .manifest import Manifest
from .stage_cache import StageCache

FORMAT_VERSION = 1
MARKER_FILE_NAME = ".studyhall"
_OUTPUT_DIRECTORY_HINT = "Name a run directory, or a new or empty directory for output."


class RunDirectory:
    def __init__(self, path: Path, stage_directory: Path | None = None) -> None:
        self.path, self._shared_stage_directory = path, stage_directory
        self.stages = StageCache(stage_directory or path / "stages")
        self.adapter, self._manifest_path = path / "adapter", path / "manifest.json"

    @classmethod
    def open_existing(cls, path: str | Path) -> "RunDirectory":
        directory = cls(Path(path))
        if not directory.has_manifest():
            raise ConfigError(f"{path} is not a run directory: it has no manifest.json.")
        return directory

    def with_suffix(self, suffix: str) -> "RunDirectory":
        return RunDirectory(self.path.with_name(f"{self.path.name}-{suffix}"), self._shared_stage_directory)

    def has_manifest(self) -> bool:
        """Return whether this is a run directory. Raise ConfigError if it has another program's manifest.json."""
        if not self._manifest_path.exists():
            return False
        format_version = _get_format_version(read_json(self._manifest_path), has_marker(self.path))
        if format_version is None:
            raise ConfigError(
                f"{self.path} holds other files, with another program's manifest.json. {_OUTPUT_DIRECTORY_HINT}"
            )
        if format_version > FORMAT_VERSION:
            raise DataError(
                f"{self.path} was written by a newer studyhall: its format_version is {format_version}, "
                f"and this version reads up to {FORMAT_VERSION}. Upgrade studyhall."
            )
        return True

    def read_manifest(self) -> Manifest:
        """Return the manifest, which is empty for a new directory."""
        if not self.has_manifest():
            return Manifest(format_version=FORMAT_VERSION)
        return read_json_as(self._manifest_path, Manifest)

    @contextmanager
    def edit_manifest(self) -> Iterator[Manifest]:
        """Yield the manifest, and save the changes to it. Only the main process writes."""
        yield (manifest := self.read_manifest())
        if is_main_process():
            write_json(self._manifest_path, manifest.model_dump(exclude_defaults=True))

    def has_training_outputs(self) -> bool:
        stage_paths = (self.stages.root / name for name in self.read_manifest().stages)
        is_started_by_stage = (
            stage_path.exists() or any(stage_path.parent.glob(f"{stage_path.name}.partial/checkpoints/checkpoint-*"))
            for stage_path in stage_paths
        )
        return self.adapter.exists() or any(is_started_by_stage)

    def publish_output(self, source: Path, name: str) -> None:
        """Copy the file or directory `source` to `name` in the run directory. An existing directory is not replaced."""
        target = self.path / name
        if is_main_process() and not target.is_dir():
            with write_atomically(target) as temporary_path:
                (shutil.copytree if source.is_dir() else shutil.copyfile)(source, temporary_path)

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        if not is_main_process():
            yield
            return
        with lock_output_directory(self.path):
            yield


def has_marker(directory: Path) -> bool:
    """Return whether studyhall created `directory` for its output. The marker is an empty file."""
    marker = directory / MARKER_FILE_NAME
    return marker.is_file() and marker.stat().st_size == 0


def check_output_directory(directory: Path) -> None:
    """Raise ConfigError unless `directory` is absent, empty or marked. No other file is evidence of ownership."""
    if directory.exists() and not directory.is_dir():
        raise ConfigError(f"{directory} is a file. Name a new or empty directory with --out.")
    # Listed before the marker is read, because another process may be creating the marker.
    if directory.exists() and any(directory.iterdir()) and not has_marker(directory):
        raise ConfigError(
            f"{directory} holds other files: it is not empty and has no {MARKER_FILE_NAME} marker file. "
            "Name a new or empty directory with --out."
        )


def mark_as_output(directory: Path) -> None:
    """Create `directory` with the marker, which permits later writes and excludes it from any corpus."""
    check_output_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / MARKER_FILE_NAME).touch()


def _get_format_version(content: JsonValue, is_marked: bool) -> int | None:
    """Return None unless `content` is a run manifest. It need not be marked, because a copy may omit hidden files."""
    if not isinstance(content, dict) or not isinstance(format_version := content.get("format_version"), int):
        return None
    if not all(isinstance(content.get(key, {}), dict) for key in ("corpus", "model", "libraries")):
        return None
    libraries = content.get("libraries")
    return format_version if is_marked or (isinstance(libraries, dict) and "studyhall" in libraries) else None


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Mark `directory` as output and lock it. Raise ConfigError if another process has the lock."""
    mark_as_output(directory)
    try:
        lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise ConfigError(f"Another studyhall command is using {directory}. Wait, or pass another --out.") from error
    with lock:
        yield
