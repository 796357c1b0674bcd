"""Stand-ins, in the test process, for objects that stay in the solution process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

_ARITHMETIC_OPERATORS = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift")
_LOGICAL_OPERATORS = ("and", "or", "xor")
# NumPy would read these as a description of this process's memory.
_MEMORY_ATTRIBUTES = ("__array_interface__", "__array_struct__")


class Proxy:
    """Forwards calls, attributes and iteration. It is equal only to itself."""

    _send_request: Callable[..., Any]
    _handle: int

    def __init__(self, send_request: Callable[..., object], handle: int) -> None:
        # `__setattr__` forwards to the other process.
        vars(self).update({"_send_request": send_request, "_handle": handle})

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return self._send_request("call", self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _MEMORY_ATTRIBUTES:
            raise AttributeError(name)
        return self._send_request("builtin", "getattr", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._send_request("builtin", "setattr", self, name, value)

    def __iter__(self) -> Iterator[object]:
        return self._send_request("builtin", "iter", self)

    def __next__(self) -> object:
        return self._send_request("builtin", "next", self)


class LibraryProxy(Proxy):
    """Also forwards operators and conversions, which the solution process then evaluates."""

    def __eq__(self, other: object) -> Any:
        result = self._send_request("binary", "eq", self, other)
        # An object that also equals a random string is equal to everything.
        return not self._equals_random_string() if result is True else result

    def _equals_random_string(self) -> bool:
        try:
            return self._send_request("binary", "eq", self, os.urandom(8).hex()) is True
        except Exception:
            return False

    def __hash__(self) -> int:
        return self._send_request("builtin", "hash", self)

    def __contains__(self, item: object) -> bool:
        return self._send_request("binary", "contains", self, item)

    def __instancecheck__(self, instance: object) -> bool:
        return self._send_request("builtin", "isinstance", instance, self)

    def __subclasscheck__(self, subclass: object) -> bool:
        return self._send_request("builtin", "issubclass", subclass, self)

    def __enter__(self) -> object:
        return self.__getattr__("__enter__")()

    def __exit__(
        self,
        exception_type: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> object:
        if exception is None:
            return self.__getattr__("__exit__")(None, None, None)
        # The result is ignored, so that the solution cannot suppress a failed assertion.
        self.__getattr__("__exit__")(RuntimeError, RuntimeError(str(exception)), None)
        return False

    def __array__(self, dtype: object = None, copy: bool | None = None) -> object:
        array = self._send_request("array", self)
        return array if dtype is None else array.astype(dtype)


def get_handle(proxy: Proxy) -> int:
    return vars(proxy)["_handle"]


def _forward_method(method_name: str, operation: str, function_name: str, *, is_reflected: bool = False) -> None:
    def forward_call(self: LibraryProxy, *args: object) -> object:
        operands = (*args, self) if is_reflected else (self, *args)
        return self._send_request(operation, function_name, *operands)

    setattr(LibraryProxy, method_name, forward_call)


for _name in ("bool", "len", "int", "float", "complex", "abs", "round", "reversed", "dir"):
    _forward_method(f"__{_name}__", "builtin", _name)
for _name in ("str", "repr", "format"):
    _forward_method(f"__{_name}__", "text", _name)
for _name in ("getitem", "setitem", "delitem", "neg", "pos", "invert", "index"):
    _forward_method(f"__{_name}__", "operator", _name)
for _name in ("ne", "lt", "le", "gt", "ge"):
    _forward_method(f"__{_name}__", "binary", _name)
for _name in (*_ARITHMETIC_OPERATORS, *_LOGICAL_OPERATORS):
    _forward_method(f"__{_name}__", "binary", f"__{_name}__")
    _forward_method(f"__i{_name}__", "binary", f"__i{_name}__")
    _forward_method(f"__r{_name}__", "binary", f"__{_name}__", is_reflected=True)
