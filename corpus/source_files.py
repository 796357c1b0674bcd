"""Decides which documents are the source files that a fix can change, and finds the files that a text names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from .documents import Corpus
from .symbols.languages import detect_language

_OTHER_SOURCE = re.compile(
    r".*\.(c|h|cc|cpp|cxx|hpp|cu|cs|rb|php|kts?|swift|scala|pyx|lua|exs?|erl|hs|ml|dart|vue|svelte|zig|m|r|jl|sh)"
)
_TEST_MODULE = re.compile(r"(test_.*|.*_test|tests|conftest)\.py")
_PATH_TOKEN = re.compile(r"[\w./\\@+~$-]+")
_FILE_NAME = re.compile(r".*[^/]\.[A-Za-z]\w{0,5}")
_DOTTED_NAME = re.compile(r"\w+(?:\.\w+)+")


def find_source_paths(corpus: Corpus) -> list[str]:
    """Return the program files that are not tests. A subpackage of test utilities, with no test in it, counts."""
    directories_with_tests = set()
    for path in corpus.documents:
        if _TEST_MODULE.fullmatch(posixpath.basename(path)):
            directories_with_tests.update(path[: match.start()] for match in re.finditer("/", path))

    def is_test_utility(path: str) -> bool:
        match = re.fullmatch(r"((.+)/test)/[^/]+\.py", path)
        return bool(match and f"{match[2]}/__init__.py" in corpus.documents and match[1] not in directories_with_tests)

    return [
        path
        for path, document in corpus.documents.items()
        if detect_language(path) or _OTHER_SOURCE.fullmatch(path)
        if document.role == "code" or is_test_utility(path)
    ]


class PathResolver:
    """Resolves absolute paths, URLs, unique suffixes and module names to one of `paths`."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = set(paths)
        self._paths_by_suffix: dict[str, list[str]] = defaultdict(list)
        self._paths_by_module: dict[str, list[str]] = defaultdict(list)
        for path in self._paths:
            for suffix in _iter_suffixes(path):
                self._paths_by_suffix[suffix].append(path)
                if detect_language(path):
                    module = posixpath.splitext(suffix)[0].removesuffix("/__init__")
                    self._paths_by_module[module.replace("/", ".")].append(path)

    def resolve_path(self, text: str) -> str | None:
        """Return the path that `text` ends with, or else the only one that ends with `text`."""
        text = posixpath.normpath(text.replace("\\", "/"))
        if path := next((suffix for suffix in _iter_suffixes(text) if suffix in self._paths), None):
            return path
        # An installed package lacks the repository's `src/`.
        paths = self._paths_by_suffix.get(re.sub(r".*-packages/|^/", "", text), [])
        return paths[0] if len(paths) == 1 else None

    def iter_path_mentions(self, text: str) -> Iterator[tuple[str, int]]:
        """Yield each path in `text` and the offset of its end. One with a directory is yielded even if unknown."""
        for match in _PATH_TOKEN.finditer(text):
            # Markdown escapes underscores, and puts them around emphasized text.
            token = re.sub(r"^(_+)(.+)\1$", r"\2", match[0].rstrip(".-").replace("\\_", "_"))
            if path := self.resolve_path(token) if "." in token or "/" in token else None:
                yield path, match.end()
            elif "/" in token and _FILE_NAME.fullmatch(token) and not token.startswith("//"):
                yield token.removeprefix("./"), match.end()

    def find_paths(self, text: str) -> list[str]:
        """Return the known paths in `text`, in order of first mention."""
        return list(dict.fromkeys(path for path, _ in self.iter_path_mentions(text) if path in self._paths))

    def find_modules(self, text: str) -> list[str]:
        """Return the files of the dotted names in `text`, such as `shop.cart` and `shop.cart.Cart`."""
        paths = []
        for name in _DOTTED_NAME.findall(text):
            parts = name.split(".")
            modules = (".".join(parts[:end]) for end in range(len(parts), 1, -1))
            candidates = next(filter(None, map(self._paths_by_module.get, modules)), [])
            paths += candidates if len(candidates) == 1 else []
        return list(dict.fromkeys(paths))


def _iter_suffixes(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
