"""The process that runs a solution, and performs the operations that the test process requests on its objects."""

from __future__ import annotations

import builtins
import importlib
import io
import json
import operator
import pickle
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from .script import create_main_namespace, execute_code
from .values import ValueEncoder


class SolutionServer:
    def __init__(self, reader: BinaryIO, writer: BinaryIO) -> None:
        self._reader, self._writer = reader, writer
        self._objects: dict[int, object] = {}
        self._callback_handles: dict[int, tuple[int, object]] = {}
        self._namespace = create_main_namespace()
        self._encoder = ValueEncoder(self._encode_reference, copies_subclasses=True)
        self._operations: dict[str, Callable[..., object]] = {
            "execute": self._execute_solution,
            "lookup": lambda names: {name: self._namespace[name] for name in names if name in self._namespace},
            "import": lambda name, from_list: __import__(name, fromlist=from_list),
            "call": lambda function, args, kwargs: function(*args, **kwargs),
            "builtin": lambda name, *args: getattr(builtins, name)(*args),
            "text": lambda name, *args: str.__str__(getattr(builtins, name)(*args)),
            "operator": lambda name, *args: getattr(operator, name)(*args),
            "binary": _apply_binary_operator,
            "array": lambda value: importlib.import_module("numpy").asarray(value),
        }

    def serve_requests(self) -> tuple[str, Any]:
        """Answer requests until a message is the reply to a callback, and return it. Raise EOFError at the end."""
        while True:
            kind, payload = _ReferenceUnpickler(pickle.load(self._reader), self._load_reference).load()
            if kind not in self._operations:
                return kind, payload
            try:
                reply = "return", self._encoder.encode_value(self._operations[kind](*payload))
            except Exception as error:
                reply = "raise", self._encoder.encode_value((type(error), str(error), error))
            self._send_message(reply)

    def _send_message(self, message: tuple[str, object]) -> None:
        self._writer.write(json.dumps(message).encode() + b"\n")
        self._writer.flush()

    def _execute_solution(self, code: str, uses_libraries: bool) -> None:
        self._encoder = ValueEncoder(self._encode_reference, copies_subclasses=not uses_libraries)
        execute_code(code, "<solution>", self._namespace)

    def _encode_reference(self, value: object) -> tuple[str, object]:
        if id(value) in self._callback_handles:
            return "callback", self._callback_handles[id(value)][0]
        self._objects[id(value)] = value
        if isinstance(value, type) and issubclass(value, Exception):
            if getattr(builtins, value.__name__, None) is value:
                return "builtin_exception", value.__name__
            bases = [self._encode_reference(base) for base in value.__bases__ if issubclass(base, Exception)]
            return "exception", [id(value), value.__name__, bases]
        return "object", id(value)

    def _load_reference(self, kind: str, handle: int) -> object:
        if kind == "object":
            return self._objects[handle]

        def run_callback(*args: object, **kwargs: object) -> object:
            self._send_message(("callback", self._encoder.encode_value((handle, args, kwargs))))
            outcome, value = self.serve_requests()
            if outcome == "raise":
                raise value
            return value

        callback = run_callback if kind == "function" else _CallbackIterator(run_callback)
        self._callback_handles[id(callback)] = handle, callback
        return callback


class _ReferenceUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, load_reference: Callable[[str, int], object]) -> None:
        super().__init__(io.BytesIO(data))
        self._load_reference = load_reference

    def persistent_load(self, pid: tuple[str, int]) -> object:
        return self._load_reference(*pid)


class _CallbackIterator:
    def __init__(self, get_next: Callable[[], object]) -> None:
        self._get_next = get_next

    def __iter__(self) -> Iterator[object]:
        return self

    def __next__(self) -> object:
        return self._get_next()


def _apply_binary_operator(name: str, left: object, right: object) -> object:
    """Apply `operator.<name>`, unless an operand is a mock or an instance of a class that the solution defines."""
    if any(type(operand).__module__ in ("__main__", "unittest.mock") for operand in (left, right)):
        if name not in ("eq", "ne"):
            raise TypeError(f"Tests cannot apply the operator {name!r} to an instance of the solution's own class.")
        name = "is_" if name == "eq" else "is_not"
    return getattr(operator, name)(left, right)
