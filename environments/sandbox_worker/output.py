"""Reads the output that a process wrote to a file."""

from __future__ import annotations

import os
from typing import IO

MAX_OUTPUT_BYTES = 2**18


def read_output(file: IO[bytes]) -> str:
    """Return the text of `file`, without its middle if it has more than MAX_OUTPUT_BYTES."""
    size, half = os.fstat(file.fileno()).st_size, MAX_OUTPUT_BYTES // 2
    if size <= MAX_OUTPUT_BYTES:
        data = os.pread(file.fileno(), size, 0)
    else:
        data = b"\n[output cut]\n".join(os.pread(file.fileno(), half, offset) for offset in (0, size - half))
    return data.decode(errors="replace")
