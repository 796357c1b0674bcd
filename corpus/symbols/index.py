"""An index of the corpus's symbols: qualified names, references and importance."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain
from pathlib import PurePosixPath

from ..documents import Corpus
from .languages import detect_language
from .linking import link_declarations
from .parser import FileSymbols, Import, Symbol, read_symbols
from .syntax.nodes import join_names

WORD = re.compile(r"\w+")
_IMPORT_LINE = re.compile(r"^(?:import|using(?: namespace| static)?) +([^;/\n]+)", re.MULTILINE)


class SymbolIndex:
    """Parses files lazily, because parsing dominates the load time of a large corpus."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.get_word_lines = cache(self._index_word_lines)
        self._get_local_names = cache(self._collect_local_names)
        self._get_star_sources = cache(self._map_star_sources)
        self._get_import_lines = cache(self._list_import_lines)
        self._get_export_list = cache(self._read_export_list)

    @cached_property
    def files(self) -> dict[str, FileSymbols]:
        files, suffixes = {}, {PurePosixPath(path).suffix for path in self.corpus.documents}
        is_cpp_project = ".c" not in suffixes and not suffixes.isdisjoint((".cpp", ".cc", ".cxx", ".hpp"))
        for document in self.corpus.get_documents_by_role("code", "tests"):
            # A stub repeats the definitions of the module beside it.
            implementation_path = re.sub(r"\.pyi$", ".py", re.sub(r"\.d\.ts$", ".js", document.path))
            language = detect_language(document.path, document.text, is_cpp_project=is_cpp_project)
            if language and (implementation_path == document.path or implementation_path not in self.corpus.documents):
                files[document.path] = read_symbols(document, language)
        # A test's mock of a function is not its definition.
        code_files = (file for path, file in files.items() if self.corpus.documents[path].role == "code")
        link_declarations([symbol for file in code_files if file.language.is_c_family for symbol in file.symbols])
        return files

    @cached_property
    def modules(self) -> dict[str, str]:
        modules = {path: self._get_module_name(path) for path in self.files}
        # Two projects in one repository may each have a package of the same name. Those are named by path.
        name_counts = Counter(modules.values())
        return modules | {
            path: path.rpartition(".")[0].replace("/", ".") for path, name in modules.items() if name_counts[name] > 1
        }

    @cached_property
    def paths(self) -> dict[str, str]:
        return {module: path for path, module in self.modules.items()}

    @cached_property
    def by_name(self) -> dict[str, list[Symbol]]:
        """Every reachable definition outside the tests. A prototype is included only if it has no definition."""
        by_name = defaultdict(list)
        for symbol in self._iter_reachable_symbols():
            if self.corpus.documents[symbol.path].role == "code" and symbol.definition is None:
                by_name[symbol.name].append(symbol)
        return by_name

    @cached_property
    def members(self) -> dict[tuple[str, str], list[Symbol]]:
        """The symbols by path and owner. The owner of a top-level symbol is the empty string."""
        members = defaultdict(list)
        for symbol in self._iter_reachable_symbols():
            members[symbol.path, symbol.owner].append(symbol)
        return members

    @cached_property
    def definitions(self) -> dict[tuple[str, str, str], list[Symbol]]:
        """The symbols by path, owner and name."""
        definitions = defaultdict(list)
        for symbol in self._iter_reachable_symbols():
            definitions[symbol.path, symbol.owner, symbol.name].append(symbol)
        return definitions

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The definitions that have a unique qualified name and no syntax error."""
        definitions = list(chain.from_iterable(self.by_name.values()))
        counts = Counter(map(self.get_qualified_name, definitions))
        return [
            symbol
            for symbol in definitions
            if not symbol.has_parse_error and not symbol.is_ambiguous and counts[self.get_qualified_name(symbol)] == 1
        ]

    @cached_property
    def _local_name_counts(self) -> Counter[str]:
        return Counter(symbol.local_name for symbol in chain.from_iterable(self.by_name.values()))

    def _iter_reachable_symbols(self) -> Iterator[Symbol]:
        for symbol in chain.from_iterable(file.symbols for file in self.files.values()):
            is_overload = any(name.split(".")[-1] == "overload" for name in symbol.decorators)
            if symbol.kind not in ("scope", "container") and not symbol.is_local and not is_overload:
                yield symbol

    def get_qualified_name(self, symbol: Symbol) -> str:
        return ".".join(filter(None, (self.modules[symbol.path], symbol.local_name)))

    def get_shortest_unique_name(self, symbol: Symbol) -> str:
        """Return the local name of `symbol` if it is unique, else its qualified name."""
        return symbol.local_name if self._local_name_counts[symbol.local_name] == 1 else self.get_qualified_name(symbol)

    def is_package_entry(self, path: str) -> bool:
        language = detect_language(path)
        return language is not None and PurePosixPath(path).stem == language.entry_stem

    def get_enclosing_packages(self, path: str) -> list[str]:
        """Return the `__init__.py` of each Python package that encloses `path`."""
        entries = (str(directory / "__init__.py") for directory in PurePosixPath(path).parents)
        return [entry for entry in entries if entry in self.files and entry != path]

    @cached_property
    def mentions(self) -> dict[str, list[str]]:
        """The paths that mention each defined name."""
        paths = defaultdict(list)
        for document in self.corpus.documents.values():
            for word in set(WORD.findall(document.text)):
                if word in self.by_name:
                    paths[word].append(document.path)
        return paths

    def _index_word_lines(self, path: str) -> dict[str, list[int]]:
        """Return the ascending numbers of the lines in which each word of a file occurs."""
        line_numbers = defaultdict(list)
        for line_number, line in enumerate(self.corpus.documents[path].lines, 1):
            for word in set(WORD.findall(line)):
                line_numbers[word].append(line_number)
        return line_numbers

    @cached_property
    def callers(self) -> dict[str, list[Symbol]]:
        """The scopes that call each name, regardless of the receiver."""
        callers = defaultdict(list)
        for file in self.files.values():
            for symbol in (file.module_scope, *file.symbols):
                for name in sorted({call.lstrip(".") for call in symbol.calls}):
                    callers[name].append(symbol)
        return callers

    @cached_property
    def by_importance(self) -> list[Symbol]:
        """The symbols sorted public first, then by usage, with a higher weight for documented ones."""

        def compute_importance(symbol: Symbol) -> tuple[bool, float]:
            # Most mentions of a common word or a member's name are unrelated, so only imports and calls count.
            if symbol.owner:
                usage_score = len(self.callers.get(symbol.name, [])) ** 0.5 / 2
            else:
                usage_score = import_counts[symbol.name] + len(self.callers.get(symbol.name, [])) ** 0.5
            weight = (0.3 if symbol.kind == "variable" else 1) * (2 if symbol.doc else 1)
            return not symbol.is_private, weight * usage_score / len(self.by_name[symbol.name])

        import_counts = Counter(item.name for file in self.files.values() for item in file.imports)
        return sorted(self.symbols, key=compute_importance, reverse=True)

    def resolve_name(self, name: str, path: str, scope: Symbol | None = None) -> Symbol | None:
        """Return the definition that `name` refers to in `scope` of `path`, or None if it is not provable."""
        if path in self.files and self.files[path].language.has_global_names:
            return self._resolve_global_name(name, scope) if scope else None
        while scope is not None:
            if name in self._get_local_names(scope) or (path, scope, name) in self._imports:
                return None
            scope = scope.parent
        bindings = self._find_bindings(name, path, set())
        return next(iter(bindings)) if len(bindings) == 1 else None

    def _resolve_global_name(self, name: str, scope: Symbol) -> Symbol | None:
        """Return the corpus's only definition of `name`, if it is visible in `scope` and no local name hides it."""
        short_name = name.rpartition(".")[2]
        candidates = self.by_name.get(short_name, [])
        if len(candidates) != 1 or candidates[0].is_ambiguous or candidates[0].has_parse_error:
            return None
        target, language = candidates[0], self.files[scope.path].language
        # C and C++ share their visibility rule, and can reference each other's definitions.
        is_same_language = self.files[target.path].language.is_public is language.is_public
        if not is_same_language or (target.is_file_local and target.path != scope.path):
            return None
        enclosing_scope: Symbol | None = scope
        while enclosing_scope is not None and enclosing_scope.kind in ("function", "scope"):
            if name in self._get_local_names(enclosing_scope):
                return None
            enclosing_scope = enclosing_scope.parent
        imports = self._get_import_lines(scope.path)
        if named_imports := [text for text in imports if re.search(rf"\b{re.escape(short_name)}(\s*=|$)", text)]:
            return target if named_imports == [target.full_name] else None
        parts = scope.full_name.split(".")
        # A Kotlin package doesn't see the packages that enclose it.
        min_depth = len(scope.namespace.split(".")) if language.name == "kotlin" and scope.namespace else 0
        prefixes = [".".join(parts[:depth]) for depth in range(min_depth, len(parts) + 1)]
        prefixes += (text.removesuffix(".*") for text in imports)
        return target if any(join_names(prefix, name) == target.full_name for prefix in prefixes) else None

    def _list_import_lines(self, path: str) -> list[str]:
        """Return the operand of each Kotlin `import`, and of each C# or C++ `using`, in dotted form."""
        matches = _IMPORT_LINE.findall(self.corpus.documents[path].text)
        return [operand.strip().replace("::", ".") for operand in matches]

    def _find_bindings(self, name: str, path: str, visited: set[tuple[str, str]]) -> set[Symbol | None]:
        """Return every symbol that the file at `path` may bind to `name`. None represents an unresolved import."""
        if (name, path) in visited:
            return set()
        visited.add((name, path))
        bindings: set[Symbol | None] = set(self.definitions.get((path, "", name), []))
        for item in self._imports.get((path, None, name), []):
            source = self.resolve_import_path(item.module, path)
            bindings |= self._find_bindings(item.name, source, visited) if source else {None}
        star_sources = self._get_star_sources(path)
        for binding_path in sorted(star_sources.keys() & self._binding_paths.get(name, {}).keys()):
            for source in star_sources[binding_path]:
                export_list = self._get_export_list(source)
                if name in export_list if export_list is not None else not name.startswith("_"):
                    bindings |= self._find_bindings(name, source, visited)
        return bindings

    @cached_property
    def _imports(self) -> dict[tuple[str, Symbol | None, str], list[Import]]:
        """The imports by path, scope and bound name, which is "*" for a star import."""
        imports = defaultdict(list)
        for path, file in self.files.items():
            for item in file.imports:
                imports[path, item.scope, item.alias].append(item)
        return imports

    @cached_property
    def _binding_paths(self) -> dict[str, dict[str, None]]:
        """The files that define or import each name at their top level."""
        paths = defaultdict(dict)
        for path, scope, name in chain(self.definitions, self._imports):
            if not scope:
                paths[name][path] = None
        return paths

    def _collect_local_names(self, scope: Symbol) -> set[str]:
        return {*scope.parameters, *scope.bindings, *(child.name for child in scope.children)}

    def _map_star_sources(self, path: str) -> dict[str, list[str]]:
        """Map each file that `path` reaches by star imports to the directly imported files that lead to it."""
        sources_by_path = defaultdict(list)
        for source in sorted(self._list_star_imports(path)):
            pending, reached = [source], {source}
            while pending:
                new_paths = self._list_star_imports(pending.pop()) - reached
                reached |= new_paths
                pending += new_paths
            for reached_path in reached:
                sources_by_path[reached_path].append(source)
        return sources_by_path

    def _list_star_imports(self, path: str) -> set[str]:
        items = self._imports.get((path, None, "*"), [])
        return {source for item in items if (source := self.resolve_import_path(item.module, path))}

    def _read_export_list(self, path: str) -> set[str] | None:
        """Return the names in a file's `__all__`, or None if it has none."""
        export_definitions = self.definitions.get((path, "", "__all__"))
        return set(WORD.findall(export_definitions[0].value or "")) if export_definitions else None

    def resolve_import_path(self, module: str, importer: str) -> str | None:
        if not importer.endswith((".py", ".pyi")):
            stem = re.sub(r"\.[cm]?[jt]sx?$", "", posixpath.normpath(f"{posixpath.dirname(importer) or '.'}/{module}"))
            suffixes = [
                index_stem + extension
                for index_stem in ("", "/index")
                for extension in (".ts", ".tsx", ".js", ".jsx", ".mjs")
            ]
            paths = (stem + suffix for suffix in suffixes if module.startswith("."))
            return next((path for path in paths if path in self.files), None)
        relative_level = len(module) - len(module.lstrip("."))
        if relative_level:
            parts = self.modules[importer].split(".")
            parent_count = relative_level - 1 if self.is_package_entry(importer) else relative_level
            package = parts[: max(len(parts) - parent_count, 0)]
            module = ".".join(filter(None, (*package, module[relative_level:])))
        return self.paths.get(module)

    def _get_module_name(self, path: str) -> str:
        parts = list(PurePosixPath(path).with_suffix("").parts)
        if path.endswith((".py", ".pyi")):
            package_depths = (
                depth
                for depth in range(len(parts))
                if "/".join([*parts[:depth], "__init__.py"]) in self.corpus.documents
            )
            depth = next(package_depths, None)
            if depth is not None:
                parts = parts[depth - 1 :] if depth else [self.corpus.name, *parts]
        if parts[0] == "src" and len(parts) > 1:
            parts = parts[1:]
        return ".".join(parts[:-1] if self.is_package_entry(path) and len(parts) > 1 else parts)
