"""Decides which files of a directory belong in the corpus, and reads them."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from typing import Literal

from pathspec import GitIgnoreSpec

from ..core.errors import ConfigError, DataError
from ..core.io import get_cache_directory
from ..recipes.schema import CorpusFilter
from .gitignore import WorkTree
from .output_detection import is_output_directory, is_output_file

Role = Literal["code", "tests", "docs"]
MAX_FILE_BYTES = 4 * 2**20
MAX_FILES = 1_000_000
MAX_CORPUS_CHARS = 2**31
MAX_DEPTH = 100
SAMPLE_BYTES = 4096
EXCLUDED_REASON = "excluded by the recipe"

_SKIPPED_DIRECTORIES = {
    "version control": r"\.(git|hg|svn)",
    "vendored": r"node_modules|_?vendor(ed)?|third[_-]?party|bower_components|site-packages|\.?venv",
    "generated": r"__pycache__|\.(\w+_cache|tox|nox|next|ipynb_checkpoints)|.*\.(egg|dist)-info|dist",
    "credentials": r"\.(ssh|aws|gnupg|kube|docker)",
}
_SKIPPED_FILES = {
    "version control": r"\.git",
    "credentials": r"\.env(rc|[._-].*)?|.*\.(env|pem|key|p12|pfx|jks|keystore|ppk|tfvars|tfstate(\.backup)?)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|\.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)"
    r"|\.(flaskenv|my\.cnf|mylogin\.cnf|s3cfg|boto|dockercfg|vault-token|vault_?pass.*|secrets?)|_netrc|kubeconfig"
    r"|.*\.(kdbx|p8|keytab|ovpn|secret)"
    r"|(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt))?",
    "lock file": r".*\.lockb?|.*[.-]lock\.(json|ya?ml)|go\.sum|npm-shrinkwrap\.json|pylock.*\.toml",
    "minified": r".*[.-]min\.(m?js|css)",
    "generated": r".*(\.map|\.svg|_pb2(_grpc)?\.pyi?|\.pb\.go|\.generated\.\w+|\.snap)"
    r"|.*\.(pb\.(cc|h)|(designer|g|g\.i)\.cs)",
}
_GENERATED_HEADER = re.compile(
    r"^\W*(@generated\b|auto-?generated */?>|(code|this (file|code) (is|was)) (auto-?|automatically )?generated\b"
    r"|(auto-?|automatically )?generated\b.*do not (edit|modify))",
    re.IGNORECASE | re.MULTILINE,
)
_TEST_PATH = re.compile(
    r"(^|/)(tests?|__tests__|specs?|testdata)/|(^|/)(test_[^/]*|conftest)\.py$"
    r"|(_test|\.test|\.spec)\.\w+$|Tests?\.(java|cs|kt)$|_spec\.rb$"
    r"|(^|/)(test_[^/]*\.(rb|c|cc|cpp)|tests?\.(c|cc|cpp))$|[_-](unit)?tests?\.(c|cc|cpp|cxx|h|hpp)$|[a-z]Tests?\.cpp$"
    r"|(^|/)([^/]*\.(Unit|Integration)?)?Tests?/.*\.cs$|(^|/)src/\w+Test/"
)
_PROSE_SUFFIXES = {".md", ".mdx", ".markdown", ".rst", ".txt", ".adoc", ".ipynb", ".tex"}


class _SkippedFileError(Exception):
    """Excludes a file from the corpus. The message is the skip reason."""


def read_directory(
    root: Path, corpus_filter: CorpusFilter, *, is_tracked: bool
) -> tuple[dict[str, tuple[str, Role]], dict[str, str]]:
    """Return the unmasked text and the role of each kept file, and the reason for each skipped path.

    `is_tracked` means that `root` is the export of a commit, so git ignores none of its files.
    """
    is_selected = compile_path_filter(corpus_filter)
    texts, skipped, paths = {}, {}, []
    # List first, so that a wrong root such as a home directory is rejected before it is read.
    for path in _iter_candidate_paths(root, None if is_tracked else WorkTree.find_enclosing(root), skipped):
        if is_selected(path):
            paths.append(path)
        else:
            skipped[path] = EXCLUDED_REASON
        check_size(root, len(paths), 0)
    _check_file_sizes(root, paths)
    character_count = 0
    for path in paths:
        try:
            role = _detect_role(path)
            texts[path] = _read_file(root, path, role), role
        except _SkippedFileError as reason:
            skipped[path] = str(reason)
        else:
            character_count += len(texts[path][0])
            check_size(root, 0, character_count)
    return texts, skipped


def compile_path_filter(corpus_filter: CorpusFilter) -> Callable[..., bool]:
    """Return a predicate on the paths of one document: one is included, and none is excluded."""
    for pattern in (*corpus_filter.include, *corpus_filter.exclude):
        try:
            GitIgnoreSpec.from_lines([pattern])
        except (ValueError, re.error) as error:
            raise ConfigError(
                f"'{pattern}' in corpus.include or corpus.exclude is not a .gitignore pattern."
            ) from error
    include, exclude = GitIgnoreSpec.from_lines(corpus_filter.include), GitIgnoreSpec.from_lines(corpus_filter.exclude)

    def is_selected(*paths: str) -> bool:
        is_included = not corpus_filter.include or any(map(include.match_file, paths))
        return is_included and not any(map(exclude.match_file, paths))

    return is_selected


def check_size(root: Path, file_count: int, character_count: int) -> None:
    if file_count > MAX_FILES or character_count > MAX_CORPUS_CHARS:
        excess = f"{MAX_FILES:,} files" if file_count > MAX_FILES else f"{MAX_CORPUS_CHARS:,} characters"
        raise DataError(f"{root} has over {excess}. Use a subset of it, or set corpus.include.")


def get_name_skip_reason(name: str, *, is_directory: bool = False) -> str | None:
    patterns = _SKIPPED_DIRECTORIES if is_directory else _SKIPPED_FILES
    return next((reason for reason, pattern in patterns.items() if re.fullmatch(pattern, name, re.IGNORECASE)), None)


def get_content_skip_reason(path: str, text: str) -> str | None:
    """Return the skip reason, if any, under the rules that apply to both files and JSONL rows."""
    if re.match(r"\s*-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File", text):
        return "credentials"
    return "studyhall output" if is_output_file(path, text) else None


def _check_file_sizes(root: Path, paths: Sequence[str]) -> None:
    """Reject an oversized corpus by file sizes and, to exclude binaries, each file's first SAMPLE_BYTES."""
    sizes = {}
    for path in paths:
        with suppress(OSError):
            # A notebook's size is mostly outputs, so it is counted only once it is read.
            if (size := (root / path).stat().st_size) <= MAX_FILE_BYTES and not path.endswith(".ipynb"):
                sizes[path] = size
    if sum(sizes.values()) <= MAX_CORPUS_CHARS:
        return
    character_count = 0
    for path in sorted(sizes, key=sizes.__getitem__, reverse=True):
        with suppress(OSError), (root / path).open("rb") as file:
            if (sample := file.read(SAMPLE_BYTES)) and b"\0" not in sample:
                character_count += sizes[path] * len(sample.decode(errors="ignore")) // len(sample)
        check_size(root, 0, character_count)


def _iter_candidate_paths(root: Path, work_tree: WorkTree | None, skipped: dict[str, str]) -> Iterator[str]:
    """Yield the relative paths of candidate files, breadth first, so that git runs once per depth."""
    pending = [(work_tree, [root])]
    while pending:
        work_tree, directories = pending.pop()
        entries = _list_entries(root, directories, skipped)
        ignored = work_tree.find_ignored(list(entries)) if work_tree else set()
        subdirectories = []
        for entry, path in entries.items():
            if entry in ignored:
                skipped[path] = "ignored by git"
            elif not path.endswith("/"):
                yield path
            elif nested_work_tree := WorkTree.open_repository(entry):
                pending.append((nested_work_tree, [entry]))
            else:
                subdirectories.append(entry)
        if subdirectories:
            pending.append((work_tree, subdirectories))


def _list_entries(root: Path, directories: Sequence[Path], skipped: dict[str, str]) -> dict[Path, str]:
    """Return the entries of `directories` that no rule on names and types skips. A directory's path ends in "/"."""
    entries, cache_directory = {}, get_cache_directory().resolve()
    for directory in directories:
        prefix = "" if directory == root else f"{directory.relative_to(root).as_posix()}/"
        try:
            children = sorted(os.scandir(directory), key=lambda child: child.name)
        except OSError:
            skipped[prefix or "."] = "unreadable"
            continue
        for child in children:
            path = prefix + child.name + ("/" if child.is_dir(follow_symlinks=False) else "")
            if re.search("[\ud800-\udfff\n]", child.name):
                skipped[ascii(path)] = "undecodable name"
            elif reason := _get_entry_skip_reason(child, path, cache_directory):
                skipped[path] = reason
            else:
                entries[directory / child.name] = path
    return entries


def _get_entry_skip_reason(entry: os.DirEntry[str], path: str, cache_directory: Path) -> str | None:
    # Links within the root are skipped too: the target is filtered and read under its real path.
    if entry.is_symlink():
        return "link"
    if reason := get_name_skip_reason(entry.name, is_directory=entry.is_dir()):
        return reason
    if not entry.is_dir():
        return None if entry.is_file() else "not a regular file"
    directory = Path(entry.path)
    if os.path.exists(directory / "pyvenv.cfg"):
        return "vendored"
    if is_output_directory(directory) or directory == cache_directory:
        return "studyhall output"
    return "nested too deeply" if path.count("/") > MAX_DEPTH else None


def _detect_role(path: str) -> Role:
    suffix = PurePosixPath(path).suffix.lower()
    if _TEST_PATH.search(path):
        return "tests"
    return "docs" if suffix in _PROSE_SUFFIXES or re.match(r"docs?/|README$", path) else "code"


def _read_file(root: Path, path: str, role: Role) -> str:
    file = root / path
    is_notebook = file.suffix == ".ipynb"
    try:
        # A notebook is mostly outputs, which are dropped.
        if file.stat().st_size > MAX_FILE_BYTES * (16 if is_notebook else 1):
            raise _SkippedFileError("too large")
        text = _read_text(file)
    except UnicodeDecodeError as error:
        raise _SkippedFileError("binary" if b"\0" in error.object else "not UTF-8") from error
    except OSError as error:
        raise _SkippedFileError("unreadable") from error
    if "\0" in text:
        raise _SkippedFileError("binary")
    if reason := get_content_skip_reason(path, text):
        raise _SkippedFileError(reason)
    if is_notebook:
        return _convert_notebook_to_markdown(text)
    if role != "docs" and _GENERATED_HEADER.search("\n".join(text[:2000].split("\n")[:8])):
        raise _SkippedFileError("generated")
    if role != "docs" and len(text) > 5000 and len(text) > 500 * (text.count("\n") + 1):
        raise _SkippedFileError("minified")
    return text


def _read_text(file: Path) -> str:
    """Decode a Python file as its coding line declares (PEP 263), and any other file as UTF-8."""
    if file.suffix in (".py", ".pyi", ".pyw"):
        with suppress(SyntaxError, LookupError, UnicodeError):
            # The round trip rejects lone surrogates, which escape codecs can produce.
            return decode_source(file.read_bytes()).encode().decode()
    return file.read_text(encoding="utf-8-sig")


def _convert_notebook_to_markdown(text: str) -> str:
    try:
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _SkippedFileError("broken notebook") from error
    return "\n\n".join(f"```\n{body}\n```" if kind == "code" else body for kind, body in cells) + "\n"
