"""Removes credentials from URLs. Serialized recipes, error messages and console output all pass through here."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import JsonValue

MIN_OPAQUE_VALUE_CHARS = 16

# `Path(url)` collapses `//` to `/`. A password may contain an unescaped `/`, which a port number can't precede.
_USER_INFO = re.compile(
    r"(?<![a-z0-9+])(?P<scheme>[a-z][a-z0-9+]{1,20}):(?P<slashes>//?)"
    r"(?P<user_info>[^\s/:\[]*:(?!\d{1,5}/)\S*?(?=@[\w-]+\.[\w.-]+(?::\d+)?/)|[^\s/]*|[^\s/:@\[]*:(?!\d{1,5}/)[^\s@]*)@",
    re.IGNORECASE,
)
_SCHEMELESS_USER_INFO = re.compile(r"(?<![\w.:/@-])[\w.-]+:[^\s/@:]+@(?=[\w-]+(?:\.[\w-]+)+[:/])")
_QUERY = re.compile(r"(?P<base>:/[^\s?#]*)(?P<query>[?#][^\s'\"]*[^\s'\".,:;)])")
_CREDENTIAL_PARAMETER = re.compile(r"token|key|sig|secret|pass|pwd|auth|cred|code|session|jwt|sas", re.IGNORECASE)
_REVISION = re.compile(r"@[\w./-]+$")


def strip_url_credentials(text: str) -> str:
    """Return `text` without the user info and the credential parameters of each URL in it.

    The user name of an SSH URL selects an account and is kept. So is a trailing `@revision`.
    """
    text = _SCHEMELESS_USER_INFO.sub("", _USER_INFO.sub(_strip_user_info, text))
    return _QUERY.sub(_strip_parameters, text)


def strip_nested_url_credentials(value: "JsonValue") -> "JsonValue":
    """Apply `strip_url_credentials` to every string in the JSON-like `value`."""
    if isinstance(value, dict):
        return {
            # A YAML mapping may have keys that are not strings.
            strip_url_credentials(key) if isinstance(key, str) else key: strip_nested_url_credentials(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [strip_nested_url_credentials(item) for item in value]
    return strip_url_credentials(value) if isinstance(value, str) else value


def _strip_user_info(match: re.Match[str]) -> str:
    prefix = f"{match['scheme']}:{match['slashes']}"
    if "ssh" in match["scheme"].lower():
        return f"{prefix}{match['user_info'].partition(':')[0]}@"
    return prefix


def _strip_parameters(match: re.Match[str]) -> str:
    query = match["query"]
    revision = _REVISION.search(query)
    # In `?password=a@b`, the text after `@` is a revision only if it is a commit hash.
    suffix = revision[0] if revision and re.fullmatch(r"@[0-9a-f]{7,40}", revision[0]) else ""
    parameters = re.findall(r"[?#&][^?#&]*", query.removesuffix(suffix))
    public_parameters = "".join(parameter for parameter in parameters if not _is_credential(parameter[1:]))
    if public_parameters.startswith("&"):
        public_parameters = query[0] + public_parameters[1:]
    return match["base"] + public_parameters + suffix


def _is_credential(parameter: str) -> bool:
    name, separator, value = parameter.partition("=")
    if separator and _CREDENTIAL_PARAMETER.search(name):
        return True
    value = value if separator else name
    return len(value) >= MIN_OPAQUE_VALUE_CHARS and re.fullmatch(r"[a-z-]+|[\d-]+-preview", value) is None
