"""Hiding credentials in settings that are about to be shown."""

import re
from typing import Any

HIDDEN = "REDACTED"

_SECRET_NAME = re.compile(
    r"token|passw(or)?d|passphrase|secret|credential|authorization|cookie"
    r"|keydata|(api|access|private|client|signing)[-_]?key",
    re.IGNORECASE,
)
_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_URL_PARAMETER = re.compile(r"([?&])([^?&=\s]+)=[^&#\s]*")


def is_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def redact(value: Any) -> Any:
    """A copy of JSON-like data without nulls, secret fields' values or credentials in URLs."""
    if isinstance(value, dict):
        return {
            key: HIDDEN if _holds_secret(str(key), value) else redact(item)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    if isinstance(value, str) and "://" in value:
        return _URL_PARAMETER.sub(_redact_parameter, _URL_USER.sub(f"{HIDDEN}@", value))
    return value


def _holds_secret(key: str, mapping: dict[str, Any]) -> bool:
    if not mapping.get(key, True) or isinstance(mapping.get(key), bool):
        return False
    # Headers and variables are often written as {name: ..., value: ...}.
    return is_secret(str(mapping.get("name")) if key == "value" else key)


def _redact_parameter(match: re.Match[str]) -> str:
    secret = is_secret(match[2]) or match[2].lower() in ("key", "sig", "signature")
    return f"{match[1]}{match[2]}={HIDDEN}" if secret else match[0]
