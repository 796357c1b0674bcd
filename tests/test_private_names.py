"""The source uses no private name of a library."""

import ast
import re
import tomllib

import pytest
from support.projects import ROOT

# The standard library documents these: the members of a named tuple, and `os._exit`.
DOCUMENTED_NAMES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace", "_exit"}
DYNAMIC_LOOKUP_FUNCTIONS = {"getattr", "setattr", "hasattr", "delattr", "import_module", "find_spec"}


def is_private(name):
    return re.fullmatch(r"_\w+", name) is not None and not name.endswith("__")


def is_self_attribute(node):
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls")


def collect_member_names(tree):
    """Return the methods and attributes that the classes in `tree` define."""
    names = {node.attr for node in ast.walk(tree) if is_self_attribute(node) and isinstance(node.ctx, ast.Store)}
    for statement in (child for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for child in node.body):
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            names.add(statement.name)
        elif isinstance(statement, ast.Assign):
            names.update(map(ast.unparse, statement.targets))
        elif isinstance(statement, ast.AnnAssign):
            names.add(ast.unparse(statement.target))
    return names


def iter_external_names(tree, project_member_names):
    """Yield each name in `tree` that the project doesn't define. Only `self` and `cls` inherit from other modules."""
    module_member_names = collect_member_names(tree)
    accessed_names = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(level=0, module=module, names=aliases):
                yield from (f"{module}.{alias.name}" for alias in aliases)
            case ast.Attribute(attr=name):
                if name not in (project_member_names if is_self_attribute(node) else module_member_names):
                    yield name
            case ast.Call(func=function, args=arguments, keywords=keywords):
                yield from (keyword.arg for keyword in keywords if keyword.arg)
                if ast.unparse(function).rpartition(".")[2] in DYNAMIC_LOOKUP_FUNCTIONS:
                    constants = (argument.value for argument in arguments[:2] if isinstance(argument, ast.Constant))
                    yield from set(map(str, constants)) - module_member_names
            case ast.ClassDef(bases=bases, body=body) if any(is_library_class(base, tree) for base in bases):
                # An undecorated method that its module never accesses is called by the base class.
                methods = (child for child in body if isinstance(child, ast.FunctionDef) and not child.decorator_list)
                yield from {method.name for method in methods} - accessed_names


def is_library_class(base, tree):
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
    names = {alias.asname or alias.name for node in imports if not getattr(node, "level", 0) for alias in node.names}
    return ast.unparse(base).partition(".")[0] in names


def find_private_names(tree, project_member_names):
    parts = {part for name in iter_external_names(tree, project_member_names) for part in name.split(".")}
    return set(filter(is_private, parts)) - DOCUMENTED_NAMES


def test_the_source_uses_no_private_name_of_a_library():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    paths = [path for package in packages for path in ROOT.joinpath(*package.split(".")[1:]).glob("*.py")]
    assert ROOT / "core/hardware.py" in paths
    trees = {path: ast.parse(path.read_text()) for path in paths}
    member_names = set().union(*map(collect_member_names, trees.values()))
    assert [(path, name) for path, tree in trees.items() for name in find_private_names(tree, member_names)] == []


@pytest.mark.parametrize(
    ("source", "expected_names"),
    [
        ("torch._dynamo.config.recompile_limit = 64", {"_dynamo"}),
        ("import torch.utils._triton", {"_triton"}),
        ("from torch.cpu import _is_avx2_supported", {"_is_avx2_supported"}),
        ("arguments._n_gpu = 1", {"_n_gpu"}),
        ("getattr(state, '_reset_state')()", {"_reset_state"}),
        ("importlib.import_module('vllm._custom_ops')", {"_custom_ops"}),
        ("load_model(_fast_init=True)", {"_fast_init"}),
        ("class Child(Base):\n def run(self): self._sync_gradients()", {"_sync_gradients"}),
        ("from trl import Trainer\nclass Child(Trainer):\n def _send_telemetry(self): pass", {"_send_telemetry"}),
        ("class Cache:\n def copy(self, other): self._rows = other._rows._replace(name=self.__class__)", set()),
    ],
)
def test_each_form_of_private_access_is_detected(source, expected_names):
    tree = ast.parse(source)
    assert find_private_names(tree, collect_member_names(tree)) == expected_names
