"""Remove the passwords and tokens of URIs from text that is displayed or stored."""

import re
from collections.abc import Mapping
from typing import Any

# Greedy up to the last "@", since users leave "@", "/", quotes and spaces unescaped in passwords.
_CREDENTIALS = re.compile(r"(?<=://)(?!/)(?:[^\s/:@]*:.*|\S*)@")
_WITHOUT_SCHEME = re.compile(r"(?<![^\s='\"])[\w.-]{2,}:[^\s/]\S*@")
_QUERY_SECRET = re.compile(
    r"([?&;][\w.-]*(?:token|pass|pwd|secret|key|sig|auth|credential)[\w.-]*\\?=)"
    r"(?:[^&;\s'\"]|['\"]+(?=[^\s,)\]}'\"]))*",
    re.IGNORECASE,
)


def redact_text(text: str) -> str:
    """Return `text` with each URI's user information and secret query values replaced by ***."""
    text = _WITHOUT_SCHEME.sub("***@", _CREDENTIALS.sub("***@", text))
    return _QUERY_SECRET.sub(r"\1***", text)


def redact_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a flat config with its string values redacted."""
    return {
        key: redact_text(value) if isinstance(value, str) else value
        for key, value in config.items()
    }
