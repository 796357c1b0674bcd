"""Finds the files of a Python installation without running it, because its path may come from a stored run."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import SandboxError

_EXECUTABLE_NAME = re.compile(r"python(3(\.\d+[a-z]*)?)?")
_LIBRARY_DIRECTORY_NAMES = ("lib", "lib64")


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    """The base interpreter, with symbolic links resolved."""
    library_directories: tuple[Path, ...]
    """The base interpreter's `lib` and `lib64`, which hold its standard library, shared libraries and packages."""
    venv_library_directory: Path | None = None
    includes_base_packages: bool = True

    def list_distributions(self) -> list[str]:
        """Return the names, with versions, of the metadata directories of the installed packages."""
        directories = [self.venv_library_directory] if self.venv_library_directory else []
        if self.includes_base_packages:
            directories += self.library_directories
            directories += [Path("/usr/local/lib")] if Path("/usr/lib") in self.library_directories else []
        return sorted({path.name for directory in directories for path in directory.glob("python3*/*-packages/*-info")})

    def get_version(self) -> str:
        """Return the name of the executable, such as `python3.12`."""
        return self.executable.name


def find_interpreter(python: str) -> Interpreter:
    """Return the installation of `python`, a path or a command name. Raise SandboxError if it is not one."""
    path = Path(shutil.which(os.path.expanduser(python)) or python).absolute()
    try:
        executable = _resolve_executable(path)
        venv_config = _read_venv_config(path.parent.parent / "pyvenv.cfg")
        if venv_config and not _find_library_directories(executable.parent.parent, "os.py"):
            # The executable of a venv that was created with --copies is not a link to the base interpreter.
            version = next((path.parent.parent / "lib").glob("python3*"), Path("python3")).name
            executable = _resolve_executable(Path(venv_config.get("home", ""), version))
        library_directories = _find_library_directories(executable.parent.parent, "os.py")
        if not library_directories:
            raise ValueError(f"{executable.parent.parent} has no lib/python3*/os.py")
        if not venv_config:
            return Interpreter(executable, library_directories)
        venv_directories = _find_library_directories(path.parent.parent, "site-packages")
        if not venv_directories:
            raise ValueError(f"{path.parent.parent} has no lib/python3*/site-packages")
    except (OSError, ValueError) as error:
        raise SandboxError(
            f"sandbox.python={python} is not a usable Python interpreter: {error}. Set it to the `bin/python` of a "
            "virtual environment, a conda environment or a system installation."
        ) from error
    includes_base_packages = venv_config.get("include-system-site-packages", "").lower() == "true"
    return Interpreter(executable, library_directories, venv_directories[0], includes_base_packages)


def _resolve_executable(path: Path) -> Path:
    executable = Path(os.path.realpath(path))
    if not executable.is_file():
        raise ValueError(f"{path} is not a file")
    if not _EXECUTABLE_NAME.fullmatch(executable.name):
        raise ValueError(f"{executable} is not named python, python3 or python3.N")
    with executable.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            raise ValueError(f"{executable} is a script, such as a pyenv shim, and not a binary")
    return executable


def _read_venv_config(path: Path) -> dict[str, str]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.is_file() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}


def _find_library_directories(prefix: Path, landmark: str) -> tuple[Path, ...]:
    """Return the resolved `lib` and `lib64` of `prefix`, if they contain `python3*/<landmark>`.

    Only such directories are mounted, never `prefix`, which may be a home directory or a checkout. The tests apply to
    the resolved path, so a symbolic link cannot select another directory.
    """
    directories = dict.fromkeys(Path(os.path.realpath(prefix / name)) for name in _LIBRARY_DIRECTORY_NAMES)
    return tuple(
        directory
        for directory in directories
        if directory.name in _LIBRARY_DIRECTORY_NAMES
        and any(directory.glob(f"python3*/{landmark}"))
        and not Path.home().resolve().is_relative_to(directory)
    )
