"""The process that runs the tests. Its exit status is the result.

The standard library, NumPy and pytest are imported here, out of the solution's reach. Every other module is imported in
the solution process, so that its objects can be passed to the solution, and the tests use it through proxies.
Requests are pickles. Replies are never unpickled, because the solution controls them.
"""

from __future__ import annotations

import ast
import builtins
import importlib
import importlib.machinery
import io
import json
import os
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

from .proxies import LibraryProxy, Proxy, get_handle
from .script import create_main_namespace, execute_code
from .values import decode_value

TRUSTED_PACKAGES = ("numpy", "pytest")


class SolutionExited(BaseException):
    """The solution process exited or sent an invalid message. No `except Exception` in the tests catches this."""


class SolutionClient:
    def __init__(self, reader: BinaryIO, writer: BinaryIO, proxy_type: type[Proxy]) -> None:
        self._reader, self._writer, self._proxy_type = reader, writer, proxy_type
        self._proxies: dict[int, Proxy | type] = {}
        self._exception_handles: dict[type, int] = {}
        self._callbacks: list[Callable[..., object] | Iterator[object]] = []
        self.has_failed = False

    def send_request(self, operation: str, *arguments: object) -> Any:
        """Return the result of `operation` in the solution process, or raise a copy of its exception."""
        message = self._serialize_message(operation, arguments)
        while True:
            kind, value = self._exchange_messages(message)
            if kind == "return":
                return value
            if kind == "raise":
                raise _copy_exception(*value, is_iterating=operation == "builtin" and arguments[0] == "next")
            message = self._run_callback(*value)

    def _exchange_messages(self, message: bytes) -> tuple[str, Any]:
        try:
            pickle.dump(message, self._writer, protocol=4)
            self._writer.flush()
            kind, encoded = json.loads(self._reader.readline())
            return kind, decode_value(encoded, self._decode_reference)
        except Exception as error:
            self.has_failed = True
            raise SolutionExited("The solution process exited or sent an invalid reply.") from error

    def _run_callback(self, handle: int, args: Sequence[object], kwargs: dict[str, object]) -> bytes:
        callback = self._callbacks[handle]
        try:
            result = next(callback) if isinstance(callback, Iterator) else callback(*args, **kwargs)
            return self._serialize_message("return", result)
        except Exception as error:
            return self._serialize_message("raise", error)

    def _serialize_message(self, kind: str, payload: object) -> bytes:
        buffer = io.BytesIO()
        _ReferencePickler(buffer, self._encode_reference).dump((kind, payload))
        return buffer.getvalue()

    def _encode_reference(self, value: object) -> tuple[str, int] | None:
        if isinstance(value, Proxy):
            return "object", get_handle(value)
        if isinstance(value, type) and value in self._exception_handles:
            return "object", self._exception_handles[value]
        if isinstance(value, types.FunctionType) and value.__module__ == "__main__":
            kind = "function"
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            kind = "iterator"
        else:
            return None
        self._callbacks.append(value)
        return kind, len(self._callbacks) - 1

    def _decode_reference(self, tag: str, payload: Any) -> Any:
        if tag == "callback":
            return self._callbacks[payload]
        if tag == "builtin_exception":
            if not issubclass(exception_type := getattr(builtins, payload), Exception):
                raise TypeError(f"{payload} is not a subclass of Exception.")
            return exception_type
        if tag == "exception":
            handle, name, bases = payload
            if handle not in self._proxies:
                exception_type = type(name, tuple(self._decode_reference(*base) for base in bases), {})
                self._proxies[handle], self._exception_handles[exception_type] = exception_type, handle
            return self._proxies[handle]
        if payload not in self._proxies:
            self._proxies[payload] = self._proxy_type(self.send_request, payload)
        return self._proxies[payload]


class _ReferencePickler(pickle.Pickler):
    def __init__(self, buffer: BinaryIO, encode_reference: Callable[[object], tuple[str, int] | None]) -> None:
        super().__init__(buffer, protocol=4)
        self._encode_reference = encode_reference

    def persistent_id(self, obj: object) -> tuple[str, int] | None:
        return self._encode_reference(obj)


def _copy_exception(exception_type: Any, message: str, original: Proxy, *, is_iterating: bool) -> Exception:
    """Return an instance of `exception_type` with `message`, whose other attributes are those of `original`."""
    is_valid = isinstance(exception_type, type) and issubclass(exception_type, Exception)
    # A StopIteration would silently end a loop such as `all(map(check, cases))`.
    if not is_valid or (issubclass(exception_type, StopIteration) and not is_iterating):
        return RuntimeError(f"The solution raised {exception_type!r}: {message}")

    def get_attribute(_: Exception, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(original, name)

    members = {"__init__": Exception.__init__, "__str__": lambda _: str(message), "__getattr__": get_attribute}
    return type(exception_type.__name__, (exception_type,), {**members, "__module__": "builtins"})(message)


def run_tests(reader: BinaryIO, writer: BinaryIO, code: str, tests: str) -> None:
    """Have the solution process execute `code`, then execute `tests` here. Raise an exception if either fails."""
    nodes = list(ast.walk(ast.parse(tests)))
    imported_names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported_names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    uses_libraries = not all(map(_is_trusted_module, imported_names))
    client = SolutionClient(reader, writer, LibraryProxy if uses_libraries else Proxy)

    def import_module(
        name: str, _globals: object = None, _locals: object = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> object:
        if _is_trusted_module(name):
            return __import__(name, fromlist=fromlist)
        return client.send_request("import", name, fromlist)

    client.send_request("execute", code, uses_libraries)
    module_names, solution_names = _classify_names(nodes)
    solution_values = client.send_request("lookup", solution_names)
    namespace = create_main_namespace()
    namespace.update({name: solution_values[name] for name in solution_names if name in solution_values})
    namespace.update({name: importlib.import_module(name) for name in module_names})
    namespace["__builtins__"] = {**vars(builtins), "__import__": import_module}
    execute_code(tests, "<tests>", namespace)
    if client.has_failed:
        raise SolutionExited("The solution process exited during the tests.")


def _is_trusted_module(name: str) -> bool:
    package = name.partition(".")[0]
    return package in TRUSTED_PACKAGES or _is_standard_module(package)


def _is_standard_module(name: str) -> bool:
    if hasattr(sys, "stdlib_module_names"):
        return name in sys.stdlib_module_names
    directory = sysconfig.get_path("stdlib")
    directories = [directory, os.path.join(directory, "lib-dynload")]
    return name in sys.builtin_module_names or bool(importlib.machinery.PathFinder.find_spec(name, directories))


def _classify_names(nodes: list[ast.AST]) -> tuple[set[str], set[str]]:
    """Return the standard modules that the tests use, and the names that they take from the solution."""
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    attribute_bases = (node.value for node in nodes if isinstance(node, ast.Attribute))
    assigned_names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    base_names = {base.id for base in attribute_bases if isinstance(base, ast.Name)} - assigned_names
    module_names = set(filter(_is_standard_module, base_names))
    solution_names = names - module_names - vars(builtins).keys()
    # The solution may replace a built-in only if that must be the function under test, as in `assert sum(1, 2) == 3`.
    return module_names, solution_names or names - module_names
