"""Masks credentials in errors. Client libraries quote URLs, or fragments of them, in messages."""

import re
import traceback
from collections.abc import Collection, Iterator
from urllib.parse import quote, unquote

from ...core.credentials import MASK, mask_match
from ...errors import ConfigError, InaError

SECRET_KEY = r"(?:pass(?:word|wd|phrase)|pwd|secret|token|signature|(?:api|access|[?&])[_-]?key)"
#: In each pattern, the group "secret" is masked.
SECRET_PATTERNS = [
    re.compile(r"://(?P<secret>[^/\s]\S*)@"),
    re.compile(
        rf"""(?i)(?:{SECRET_KEY}|[?&](?:sig|auth))(?:=|%3D|['"]: ?)"""
        r"""(?P<secret>\\?'[^']*'|"[^"]*"|[^\s&'"]+)"""
    ),
    re.compile(r"\b(?:Bearer|Basic) (?![a-z]+\b(?![-.=]))(?P<secret>[\w.~+/=-]+)"),
]
#: Unlike in running text, the password of a complete URL may contain spaces.
URL_PASSWORD_PATTERN = re.compile(r"//[^:/]*:(?P<secret>.*)@", re.DOTALL)
#: A URL parser splits an unescaped password at these characters, and quotes one fragment.
URL_DELIMITER_PATTERN = re.compile(r"[@:/?#&\[\]\s]")
#: A shorter fragment would match ordinary words and numbers.
MIN_FRAGMENT_LENGTH = 4


def find_secrets(url: str) -> list[str]:
    """Return the passwords and tokens in `url`, which may also be a connection string."""
    patterns = [URL_PASSWORD_PATTERN, *SECRET_PATTERNS[1:]]
    return [match["secret"] for pattern in patterns for match in pattern.finditer(url)]


def redact_text(text: str, secrets: Collection[str]) -> str:
    """Mask `secrets`, and anything else that has the syntax of a credential."""
    for spelling in sorted(set(_iter_spellings(secrets)), key=len, reverse=True):
        text = re.sub(rf"(?i)(?<![a-z]){re.escape(spelling)}(?![a-z])", MASK, text)
    for pattern in SECRET_PATTERNS:
        text = pattern.sub(mask_match, text)
    return text


def redact_error(error: Exception, secrets: Collection[str]) -> Exception:
    """Return `error`, or a masked replacement if it or its chain would display a secret."""
    chain_text = "".join(traceback.format_exception(error, limit=0))
    if all(redact_text(text, secrets) == text for text in (chain_text, repr(error))):
        return error
    error_type = ConfigError if isinstance(error, ValueError) else InaError
    return error_type(f"{type(error).__name__}: {redact_text(str(error), secrets)}")


def _iter_spellings(secrets: Collection[str]) -> Iterator[str]:
    for secret in secrets:
        for part in (secret, *URL_DELIMITER_PATTERN.split(secret)):
            if len(part) >= MIN_FRAGMENT_LENGTH:
                yield from (part, unquote(part), quote(part, errors="replace"), repr(part)[1:-1])
