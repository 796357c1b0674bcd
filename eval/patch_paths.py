"""Reads the changed paths from the header lines of a unified diff."""

import codecs
import re
from collections.abc import Iterator

_HUNK_HEADER = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
# A binary file, an empty new file and a mode change have only this header. With two different paths it is ambiguous,
# but `rename` or `copy` lines then follow.
_GIT_HEADER = re.compile(r'diff --git (?P<quote>"?)a/(?P<path>.+)(?P=quote) (?P=quote)b/(?P=path)(?P=quote)')
_FILE_HEADER = re.compile(r'(?:---|\+\+\+) (?P<quote>"?)(?:[ab]/)?(?P<path>[^\t]+?)(?P=quote)(?:\t.*)?')
_MOVE_HEADER = re.compile(r'(?:rename|copy) (?:from|to) (?P<quote>"?)(?P<path>.+?)(?P=quote)')


def parse_patch_paths(patch: str) -> list[str]:
    """Return the paths that `patch` adds, changes or deletes, in order. A renamed file gives both of its paths."""
    paths, copy_source = [], None
    for line in _iter_header_lines(patch):
        if line.startswith("diff "):
            copy_source = None
        match = _GIT_HEADER.fullmatch(line) or _FILE_HEADER.fullmatch(line) or _MOVE_HEADER.fullmatch(line)
        if match is None:
            continue
        path = _decode_escapes(match["path"]) if match["quote"] else match["path"]
        if line.startswith("copy from "):
            copy_source = path
        elif path not in ("/dev/null", copy_source):
            paths.append(path)
    return list(dict.fromkeys(paths))


def _iter_header_lines(patch: str) -> Iterator[str]:
    """Yield the lines outside hunks. Inside one, a deleted `-- comment` has the same form as a file header."""
    old_line_count = new_line_count = 0
    for line in patch.replace("\r\n", "\n").split("\n"):
        if hunk_header := _HUNK_HEADER.match(line):
            old_line_count, new_line_count = (int(count or 1) for count in hunk_header.groups())
        elif max(old_line_count, new_line_count) <= 0 or line.startswith("diff "):
            old_line_count = new_line_count = 0
            yield line
        else:
            if not line.startswith(("+", "\\")):
                old_line_count -= 1
            if not line.startswith(("-", "\\")):
                new_line_count -= 1


def _decode_escapes(path: str) -> str:
    """Decode the C escapes in a path that git quoted. Its octal escapes are UTF-8 bytes."""
    byte_string = codecs.decode(path.encode(errors="replace"), "unicode_escape", "replace")
    return byte_string.encode("latin-1", "replace").decode(errors="replace")
