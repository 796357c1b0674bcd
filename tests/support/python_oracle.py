"""Checks facts against Python's own `ast`, with none of studyhall's parsing."""

import ast
import re
from functools import cache

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
FUNCTIONS = DEFINITIONS[:2]


def iter_scope_nodes(node):
    """Yield the descendants of `node`, without descending into nested definitions."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, (*DEFINITIONS, ast.Lambda)):
            yield from iter_scope_nodes(child)


def get_last_name(node):
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "attr", None) or getattr(node, "id", None)


def get_assigned_name(node):
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return target.id if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(target, ast.Name) else None


def get_called_names(node):
    # A nested definition's decorators run in the enclosing function.
    decorators = [d for child in iter_scope_nodes(node) for d in getattr(child, "decorator_list", ())]
    return {get_last_name(call.func) for call in (*iter_scope_nodes(node), *decorators) if isinstance(call, ast.Call)}


class Oracle:
    def __init__(self, corpus):
        self.corpus = corpus
        self.parse_file = cache(lambda path: ast.parse(corpus.documents[path].text))
        paths = [path for path in corpus.documents if path.endswith(".py")]
        self.definitions = [
            (path, n) for path in paths for n in ast.walk(self.parse_file(path)) if isinstance(n, DEFINITIONS)
        ]

    def get_public_symbols(self):
        """Return the path and the qualified local name of each public function, class and method."""

        def iter_public_names(node, prefix):
            for child in iter_scope_nodes(node):
                if isinstance(child, DEFINITIONS) and not child.name.startswith("_"):
                    yield prefix + child.name
                    if isinstance(child, ast.ClassDef):
                        yield from iter_public_names(child, f"{prefix}{child.name}.")

        paths = (d.path for d in self.corpus.get_documents_by_role("code") if d.path.endswith(".py"))
        return {(path, name) for path in paths for name in iter_public_names(self.parse_file(path), "")}

    def find_node(self, symbol):
        node = self.parse_file(symbol.path)
        for name in symbol.local_name.split("."):
            candidates = [
                n
                for n in iter_scope_nodes(node)
                if (n.name if isinstance(n, DEFINITIONS) else get_assigned_name(n)) == name
            ]
            node = next((n for n in candidates if n.lineno <= symbol.name_line <= n.end_lineno), None)
        return node

    def verify_fact(self, fact):
        node, answers, detail = self.find_node(fact.symbol), fact.ground_truth.accepted, fact.ground_truth.detail
        if node is None or not fact.symbol.start_line <= node.lineno <= node.end_lineno <= fact.symbol.end_line:
            return False
        name = fact.symbol.name
        answer_definitions = [(p, n) for p, n in self.definitions if n.name == answers[0].split(".")[-1]]
        match fact.kind:
            case "location":
                return answers == [fact.symbol.path]
            case "signature":
                arguments = node.args
                names = [
                    p.arg
                    for p in (
                        *arguments.posonlyargs,
                        *arguments.args,
                        arguments.vararg,
                        *arguments.kwonlyargs,
                        arguments.kwarg,
                    )
                    if p
                ]
                return answers == names[bool(fact.symbol.owner) and names[0] in ("self", "cls") :]
            case "default":
                arguments = node.args
                pairs = [
                    *zip((arguments.posonlyargs + arguments.args)[::-1], arguments.defaults[::-1], strict=False),
                    *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
                ]
                return ast.dump({p.arg: value for p, value in pairs}[detail]) == ast.dump(
                    ast.parse(answers[0], mode="eval").body
                )
            case "base":
                return answers == list(map(get_last_name, node.bases))
            case "raises":
                return {get_last_name(n.exc) for n in iter_scope_nodes(node) if isinstance(n, ast.Raise)} == set(
                    answers
                )
            case "docstring":
                return answers == [node.name] and " ".join(ast.get_docstring(node).split()).startswith(detail)
            case "message":
                raised = (n for n in iter_scope_nodes(node) if isinstance(n, ast.Raise))
                texts = (str(n.value) for raise_ in raised for n in ast.walk(raise_) if isinstance(n, ast.Constant))
                return answers == [node.name] and any(text.startswith(detail) for text in texts)
            case "base_file":
                return any(
                    p == answers[0] and [n.name] == list(map(get_last_name, node.bases)) for p, n in self.definitions
                )
            case "error_base":
                raised = {get_last_name(n.exc) for n in iter_scope_nodes(node) if isinstance(n, ast.Raise)}
                errors = (n for _, n in self.definitions if {n.name} == raised)
                return any(list(map(get_last_name, error.bases)) == answers for error in errors)
            case "decorators":
                return answers == list(map(get_last_name, node.decorator_list))
            case "constant":
                return ast.literal_eval(node.value) == ast.literal_eval(answers[0])
            case "methods" | "fields" | "members":
                names = (
                    {n.name if isinstance(n, FUNCTIONS) else None for n in iter_scope_nodes(node)}
                    if fact.kind == "methods"
                    else set(map(get_assigned_name, iter_scope_nodes(node)))
                )
                return set(answers) == {name for name in names if name and name[0] != "_"}
            case "subclasses":
                classes = (
                    n
                    for p, n in self.definitions
                    if isinstance(n, ast.ClassDef) and self.corpus.documents[p].role == "code"
                )
                return set(answers) == {n.name for n in classes if name in map(get_last_name, n.bases)}
            case "overrides":
                return answers[0] in self.get_ancestors(fact.symbol.owner.split(".")[-1]) and any(
                    getattr(m, "name", "") == name for _, n in answer_definitions for m in n.body
                )
            case "caller":
                return any(name in get_called_names(n) for _, n in answer_definitions)
            case "callee":
                return bool(answer_definitions) and set(answers) <= get_called_names(node)
            case "tests":
                return any(
                    isinstance(n, ast.ImportFrom) and {name, "*"} & {alias.name for alias in n.names}
                    for n in ast.walk(self.parse_file(answers[0]))
                )
            case "import":
                path_suffix = re.escape(answers[0].replace(".", "/") + "/__init__.py")
                (entry,) = (
                    path
                    for path in self.corpus.documents
                    if re.fullmatch(rf"({self.corpus.name}/)?(src/)?{path_suffix}", f"{self.corpus.name}/{path}")
                )
                return any(
                    isinstance(n, ast.ImportFrom) and {name, "*"} & {alias.name for alias in n.names}
                    for n in ast.walk(self.parse_file(entry))
                )

    def get_ancestors(self, name, seen=()):
        bases = {
            get_last_name(b)
            for _, n in self.definitions
            if isinstance(n, ast.ClassDef) and n.name == name
            for b in n.bases
        }
        return bases.union(*(self.get_ancestors(base, (*seen, name)) for base in bases - {name, *seen}))
