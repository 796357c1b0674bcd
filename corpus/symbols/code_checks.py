"""Static checks on the code in an answer: syntax errors, and names that the corpus does not define."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from functools import cached_property

from .index import WORD, SymbolIndex
from .languages import LANGUAGES, parse_source

_FENCE = re.compile(r"^( *)(`{3,}) *([\w+#-]*)[^\n`]*\n(.*?)(?:^\1 {0,3}\2`* *$|\Z)", re.MULTILINE | re.DOTALL)
_LANGUAGE_BY_TAG = {tag: language for language in LANGUAGES for tag in (language.name, language.suffixes[0][1:])}
_LANGUAGE_BY_TAG |= {"python3": _LANGUAGE_BY_TAG["python"], "jsx": _LANGUAGE_BY_TAG["javascript"]}
# Examples in other languages are usually fragments, which no grammar accepts.
_SCRIPT_LANGUAGES = ("typescript", "tsx", "javascript")
_NAMED_IMPORT = re.compile(r"import\s+(?:type\s+)?(?:\w+\s*,\s*)?\{([^{}]*)\}\s*from\s*[\"']([^\"']+)")


def extract_code_blocks(text: str) -> list[tuple[str, str]]:
    """Return the language and code of each fenced block in `text`."""
    blocks = ((match[3].lower(), textwrap.dedent(match[4])) for match in _FENCE.finditer(text))
    return [(_LANGUAGE_BY_TAG[tag].name if tag in _LANGUAGE_BY_TAG else tag, code) for tag, code in blocks]


def has_syntax_error(text: str) -> bool:
    for language, code in extract_code_blocks(text):
        if language == "python" and _parse_python(code) is None:
            return True
        # A method may be shown without its class or object.
        variants = (code, f"class A {{\n{code}\n}}", f"({{\n{code}\n}})")
        if language in _SCRIPT_LANGUAGES and all(
            parse_source(variant, _LANGUAGE_BY_TAG[language]).has_error for variant in variants
        ):
            return True
    return False


class ApiCheck:
    """Reports only names that are provably undefined, because a false positive would score a correct answer 0."""

    def __init__(self, index: SymbolIndex) -> None:
        self.index = index

    def find_undefined_names(self, text: str) -> list[str]:
        names = []
        for language, code in extract_code_blocks(text):
            if language in ("python", "") and (tree := _parse_python(code)):
                names += filter(self._is_undefined, _iter_qualified_names(tree, self._packages))
            if language in (*_SCRIPT_LANGUAGES, ""):
                names += self._iter_undefined_imports(code)
        return sorted(set(names))

    def _is_undefined(self, qualified_name: str) -> bool:
        parts = qualified_name.split(".")
        if parts[0] not in self._packages:
            return False
        depth = max(
            part_count for part_count in range(1, len(parts) + 1) if ".".join(parts[:part_count]) in self._modules
        )
        if depth == len(parts):
            return False
        path = self.index.paths.get(".".join(parts[:depth]))
        # Members can be set at run time, so those need only occur somewhere in the corpus.
        return not path or not self._may_bind(path, parts[depth], set()) or not self._words.issuperset(parts[depth:])

    def _may_bind(self, path: str, name: str, visited: set[str]) -> bool:
        file = self.index.files[path]
        if name.startswith("__") or name in WORD.findall(self.index.corpus.documents[path].text):
            return True
        if any(symbol.name == "__getattr__" and not symbol.owner for symbol in file.symbols):
            return True
        visited.add(path)
        sources = (self.index.resolve_import_path(item.module, path) for item in file.imports if item.name == "*")
        return any(
            source not in visited and (not source or self._may_bind(source, name, visited)) for source in sources
        )

    def _iter_undefined_imports(self, code: str) -> Iterator[str]:
        for names, module in _NAMED_IMPORT.findall(code):
            if self._script_packages and (module.startswith(".") or module.split("/")[0] in self._script_packages):
                uncommented = re.sub(r"//.*|\btype\s+(?=\w)", "", names)
                imported_names = (word[0] for item in uncommented.split(",") if (word := WORD.search(item)))
                yield from (f"{module}.{name}" for name in imported_names if name not in self._words)

    @cached_property
    def _modules(self) -> set[str]:
        """The names of all Python modules and packages, including directories without `__init__.py`."""
        documents = self.index.corpus.documents
        paths = (path for path in self.index.files if path.endswith(".py") and documents[path].role == "code")
        modules = [self.index.modules[path].split(".") for path in paths]
        return {".".join(parts[:part_count]) for parts in modules for part_count in range(1, len(parts) + 1)}

    @cached_property
    def _packages(self) -> set[str]:
        return {
            module
            for module in self._modules
            if self.index.paths.get(module, "").endswith("__init__.py") and "." not in module
        }

    @cached_property
    def _script_packages(self) -> set[str]:
        if not any(path.endswith((".ts", ".tsx", ".js", ".jsx", ".mjs")) for path in self.index.files):
            return set()
        manifest = self.index.corpus.documents.get("package.json")
        return {self.index.corpus.name, *re.findall(r'"name":\s*"([\w.-]+)"', manifest.text if manifest else "")[:1]}

    @cached_property
    def _words(self) -> set[str]:
        builtin_names = {name for builtin_type in (str, list, dict, set, type) for name in dir(builtin_type)}
        return builtin_names.union(*(WORD.findall(self.index.corpus.documents[path].text) for path in self.index.files))


def _parse_python(code: str) -> ast.Module | None:
    if code.lstrip().startswith(">>>"):
        code = "\n".join(line[4:] for line in code.splitlines() if line.startswith((">>> ", "... ")))
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _iter_qualified_names(tree: ast.Module, packages: set[str]) -> Iterator[str]:
    """Yield the qualified name of every import and attribute chain in `tree`."""
    aliases, nodes = {package: package for package in packages}, list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield (prefix + alias.name).removesuffix(".*")
                if prefix or alias.asname:
                    aliases[alias.asname or alias.name] = prefix + alias.name
    for node in nodes:
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
            aliases.pop(node.arg if isinstance(node, ast.arg) else node.id, None)
    for node in nodes:
        names = []
        while isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            names.insert(0, node.attr)
            node = node.value
        if names and isinstance(node, ast.Name) and node.id in aliases:
            yield ".".join([aliases[node.id], *names])
