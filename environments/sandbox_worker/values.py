"""The JSON encoding of the values that the solution process sends to the test process.

Decoding builds only data types, so the solution cannot alter how a decoded value compares. Any other object is sent as
a reference, which the caller encodes and decodes.
"""

from __future__ import annotations

import datetime
import importlib
import sys
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from types import ModuleType
from typing import Any

_CONTAINERS = {container.__name__: container for container in (list, tuple, set, frozenset, deque)}
_TEXT_NUMBERS = {number.__name__: number for number in (complex, Decimal, Fraction)}
_SUBCLASSABLE_TYPES = (bool, int, float, str, bytes, bytearray, dict, *_CONTAINERS.values())
_BUILTIN_TYPES = {data_type.__name__: data_type for data_type in (*_SUBCLASSABLE_TYPES, complex, object)}
_RECORD_FIELDS: dict[type, tuple[str, ...]] = {
    range: ("start", "stop", "step"),
    slice: ("start", "stop", "step"),
    datetime.timedelta: ("days", "seconds", "microseconds"),
    datetime.date: ("year", "month", "day"),
    datetime.time: ("hour", "minute", "second", "microsecond", "tzinfo"),
    datetime.datetime: ("year", "month", "day", "hour", "minute", "second", "microsecond", "tzinfo"),
}
_RECORDS = {record.__name__: record for record in _RECORD_FIELDS}


class ValueEncoder:
    def __init__(self, encode_reference: Callable[[object], tuple[str, object]], copies_subclasses: bool) -> None:
        """Without `copies_subclasses`, an instance of a library's subclass of a data type is sent as a reference."""
        self._encode_reference, self._copies_subclasses = encode_reference, copies_subclasses

    def encode_value(self, value: object) -> tuple[str, object]:
        value_type = type(value)
        if "numpy" in sys.modules and (encoded := self._encode_numpy_value(value, sys.modules["numpy"])):
            return encoded
        if value is None:
            return "json", None
        if value_type in _TEXT_NUMBERS.values():
            return value_type.__name__, str(value)
        if value_type in _RECORD_FIELDS and getattr(value, "tzinfo", None) is None:
            return value_type.__name__, [self.encode_value(getattr(value, name)) for name in _RECORD_FIELDS[value_type]]
        if isinstance(value, type) and _BUILTIN_TYPES.get(value.__name__) is value:
            return "type", value.__name__
        is_copied = self._copies_subclasses or value_type in _SUBCLASSABLE_TYPES
        if not is_copied or not isinstance(value, _SUBCLASSABLE_TYPES):
            return self._encode_reference(value)
        if isinstance(value, (bool, float, str)):
            return "json", value
        if isinstance(value, int):
            return "int", hex(value)
        if isinstance(value, (bytes, bytearray)):
            return "bytes", value.hex()
        if isinstance(value, dict):
            return "dict", [self.encode_value(item) for item in value.items()]
        name = next(name for name, container in _CONTAINERS.items() if isinstance(value, container))
        return name, [self.encode_value(item) for item in value]

    def _encode_numpy_value(self, value: Any, numpy: ModuleType) -> tuple[str, object] | None:
        if type(value).__module__.startswith("numpy.ma") and isinstance(value, numpy.ma.MaskedArray):
            if value is numpy.ma.masked:
                return "numpy.masked", None
            return "numpy.masked_array", [self.encode_value(value.data), self.encode_value(value.mask)]
        if isinstance(value, numpy.dtype) and value.kind in "biufcmMSUO":
            return "numpy.dtype", value.str
        if isinstance(value, type) and issubclass(value, numpy.generic) and value in numpy.sctypeDict.values():
            return "numpy.type", numpy.dtype(value).str
        if type(value) is not numpy.ndarray and not isinstance(value, numpy.generic):
            return None
        array = numpy.asarray(value)
        if array.dtype.kind in "OT":
            return "numpy.objects", [array.dtype.char, array.shape, self.encode_value(array.ravel().tolist())]
        if array.dtype.kind in "biufcmMSU":
            tag = "numpy.array" if array is value else "numpy.scalar"
            return tag, [array.dtype.str, array.shape, array.tobytes().hex()]
        return None


def decode_value(encoded: list[Any], decode_reference: Callable[[str, object], object]) -> Any:
    def decode_item(item: list[Any]) -> Any:
        return decode_value(item, decode_reference)

    tag, payload = encoded
    if tag == "json":
        return payload
    if tag == "int":
        return int(payload, 16)
    if tag == "bytes":
        return bytes.fromhex(payload)
    if tag == "type":
        return _BUILTIN_TYPES[payload]
    if tag == "dict":
        return dict([decode_item(item) for item in payload])
    if tag in _CONTAINERS:
        return _CONTAINERS[tag]([decode_item(item) for item in payload])
    if tag in _RECORDS:
        return _RECORDS[tag](*map(decode_item, payload))
    if tag in _TEXT_NUMBERS:
        return _TEXT_NUMBERS[tag](payload)
    if tag.startswith("numpy."):
        return _decode_numpy_value(tag, payload, decode_item)
    return decode_reference(tag, payload)


def _decode_numpy_value(tag: str, payload: Any, decode_item: Callable[[list[object]], Any]) -> object:
    numpy = importlib.import_module("numpy")
    if tag == "numpy.masked":
        return numpy.ma.masked
    if tag == "numpy.masked_array":
        return numpy.ma.MaskedArray(*map(decode_item, payload))
    if tag == "numpy.dtype":
        return numpy.dtype(payload)
    if tag == "numpy.type":
        return numpy.dtype(payload).type
    dtype, shape, content = payload
    if tag == "numpy.objects":
        items = decode_item(content)
        array = numpy.empty(len(items), dtype)
        for index, item in enumerate(items):
            array[index] = item
        return array.reshape(shape)
    # `frombuffer` rejects a dtype that holds pointers.
    array = numpy.frombuffer(bytearray.fromhex(content), dtype).reshape(shape)
    return array[()] if tag == "numpy.scalar" else array
