"""The file system of a sandbox: system libraries, one Python installation and a copy of the corpus, all read-only."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..corpus.documents import Corpus
from .sandbox_interpreter import Interpreter

CORPUS_MOUNT = PurePosixPath("/corpus")
VENV_MOUNT = PurePosixPath("/venv")
WORKER_MOUNT = PurePosixPath("/worker")

_SYSTEM_PATHS = (
    *("/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"),
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share", "/usr/local/lib", "/usr/local/lib64"),
)


def get_corpus_directory(corpus: Corpus) -> PurePosixPath:
    """Return the directory of `corpus` in the sandbox. A corpus that is itself a package keeps its name."""
    is_package = "__init__.py" in corpus.documents and corpus.name.isidentifier()
    return CORPUS_MOUNT / corpus.name if is_package else CORPUS_MOUNT


def find_packages(corpus: Corpus) -> list[PurePosixPath]:
    """Return the sandbox paths of the top-level packages of `corpus`, outside its tests, the shallowest first."""
    directory = get_corpus_directory(corpus)
    paths = (directory / document.path for document in corpus.get_documents_by_role("code"))
    packages = {path.parent for path in paths if path.name == "__init__.py"} - {CORPUS_MOUNT}
    top_level_packages = (package for package in packages if packages.isdisjoint(package.parents))
    return sorted(top_level_packages, key=lambda package: (len(package.parts), package))


def get_import_roots(corpus: Corpus) -> list[str]:
    roots = CORPUS_MOUNT, CORPUS_MOUNT / "src", *(package.parent for package in find_packages(corpus))
    return [str(root) for root in dict.fromkeys(roots)]


def write_corpus(corpus: Corpus, output_directory: Path) -> None:
    """Write the documents of `corpus` to `output_directory`, which is then mounted at CORPUS_MOUNT."""
    root = output_directory / get_corpus_directory(corpus).relative_to(CORPUS_MOUNT)
    root.mkdir(parents=True)
    for path, document in corpus.documents.items():
        # The ids of a JSONL corpus are arbitrary strings, which need not be valid relative paths.
        with suppress(ValueError, FileExistsError, IsADirectoryError, NotADirectoryError):
            if (file := Path(os.path.normpath(root / path))).is_relative_to(root):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(document.text, encoding="utf-8", errors="replace")
                # Bytecode is validated by modification time, so a replacement of this file must have another.
                os.utime(file, (0, 0))


def write_venv(interpreter: Interpreter, output_directory: Path) -> None:
    """Write a virtual environment without packages, which is then mounted at VENV_MOUNT."""
    (output_directory / "bin").mkdir(parents=True)
    (output_directory / "lib").mkdir()
    (output_directory / "lib64").symlink_to("lib")
    (output_directory / "bin/python").symlink_to(interpreter.executable)
    (output_directory / "pyvenv.cfg").write_text(
        f"home = {interpreter.executable.parent}\n"
        f"include-system-site-packages = {str(interpreter.includes_base_packages).lower()}\n"
    )


def build_interpreter_mounts(interpreter: Interpreter, venv_directory: Path, hidden_paths: Iterable[Path]) -> list[str]:
    """Return bubblewrap's arguments that mount `interpreter`, and cover those of `hidden_paths` that it contains."""
    paths = *map(Path, _SYSTEM_PATHS), *interpreter.library_directories, interpreter.executable
    sources = {str(path): path.resolve() for path in paths if path.exists()}
    if interpreter.venv_library_directory:
        sources |= {str(VENV_MOUNT): venv_directory, str(VENV_MOUNT / "lib"): interpreter.venv_library_directory}
    arguments = [part for target, source in sources.items() for part in ("--ro-bind", str(source), target)]
    for hidden_path in hidden_paths:
        for target, source in sources.items():
            if hidden_path.is_dir() and source in hidden_path.parents:
                hidden_target = str(target / hidden_path.relative_to(source))
                arguments += ["--tmpfs", hidden_target, "--remount-ro", hidden_target]
    return arguments
