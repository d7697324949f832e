"""Recognizes credentials, which are neither stored, hashed nor printed."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

MASK = "***"
#: Matches the end of a name. A bare suffix would also match `sort_key` and `pad_token`.
CREDENTIAL_NAME_PATTERN = re.compile(
    r"""(?ix)(
        secret | passw(or)?d | passphrase | credentials? | authorization | (?<![a-z])(auth|pwd)
        | (api|access|secret|private|auth|account|license|subscription)[-_ ]?key
        | (^|\.|api|access|secret|private|auth|bearer|refresh|session|hf|hub)[-_ ]?token
    )$"""
)
#: These suffixes name a credential only if its value is generated, as in `openai_key`.
AMBIGUOUS_NAME_PATTERN = re.compile(r"(?i)(key|token|pass|cookie|bearer)$")
#: A person chooses the value under such a name, so it need not look generated.
PASSWORD_NAME_PATTERN = re.compile(r"(?i)(passw(or)?d|passphrase)$")
#: The formats of widely used API keys and of HTTP authorization headers.
CREDENTIAL_VALUE_PATTERN = re.compile(
    r"(sk-|[sr]k_(live|test)_|hf_(?=[A-Za-z]{30})|gsk_|gh[opsu]_|github_pat_|glpat-|xox[abp]-"
    r"|AKIA|AIza|eyJ|Bearer )[\w.~+/=-]{8,}"
)
#: A run of letters and digits that is too long, or has too many digits, to consist of words.
GENERATED_TEXT_PATTERN = re.compile(r"[^\W_]{24}|(?=([A-Za-z]*\d){3})[^\W_]{12}", re.ASCII)
#: A text without spaces that is not a path.
WORD_PATTERN = re.compile(r"[\w.+=:-]+")
MAX_CREDENTIAL_LENGTH = 10_000
MAX_FORMATTED_ITEMS = 10
#: A shorter credential, such as the placeholder "none", also occurs in ordinary text.
MIN_CREDENTIAL_LENGTH = 6
URL_PASSWORD_PATTERN = re.compile(r"(?<=://)[^:/@\s]*:(?P<secret>[^/\s]+)@")
#: In each of these, the group "secret" is a credential if it is generated.
GENERATED_CREDENTIAL_PATTERNS = (
    re.compile(r"(?<=://)(?P<secret>[^:/@\s]+)@"),
    re.compile(r"(?i)[?&](key|sig|(x-amz-|x-goog-)?signature)=(?P<secret>[\w.~+/=%-]+)"),
    re.compile(rf"(?<![\w/+.-])(?P<secret>{CREDENTIAL_VALUE_PATTERN.pattern})"),
)
#: A name that a value follows: in a query, a connection string, JSON, a `repr` or a command.
ASSIGNED_NAME_PATTERN = re.compile(
    r"""(?x) (?<![\w-]) (?P<flag>--)? (?P<name>[A-Za-z][\w-]{0,63}+)
    (?: \\?['"]? [=:] \ ? | (?(flag) (?: \ | ',\ ) | (?!)) )"""
)
#: The value after that name. A call or a subscript is source code in a traceback.
ASSIGNED_VALUE_PATTERN = re.compile(
    r"""(?x) (?P<quote>\\?['"])? (?: Basic\ | Bearer\ | Token\ )?
    (?P<secret> (?(quote) [^'"\\\n]++ | [^\s&;,'"\\()\[\]{}]++ (?![(\[]) ) )"""
)


def is_credential(name: Any, value: Any) -> bool:
    """Return whether `value`, a parameter, dict item or attribute named `name`, is a credential."""
    if type(value) is bytes:
        value = value.decode(errors="replace")
    if type(value) is not str or not value:
        return False
    name = name if type(name) is str else ""
    return bool(
        CREDENTIAL_NAME_PATTERN.search(name)
        or CREDENTIAL_VALUE_PATTERN.fullmatch(value)
        or (AMBIGUOUS_NAME_PATTERN.search(name) and GENERATED_TEXT_PATTERN.search(value))
    )


def is_evident_credential(name: Any, value: Any) -> bool:
    """A stricter `is_credential`, for results and choices, where a masked word would be lost."""
    if type(name) is not str or type(value) is not str or len(value) < MIN_CREDENTIAL_LENGTH:
        return False
    return bool(
        PASSWORD_NAME_PATTERN.search(name)
        or (CREDENTIAL_NAME_PATTERN.search(name) and GENERATED_TEXT_PATTERN.search(value))
    )


def may_name_credential(name: Any) -> bool:
    patterns = CREDENTIAL_NAME_PATTERN, AMBIGUOUS_NAME_PATTERN
    return type(name) is str and any(pattern.search(name) for pattern in patterns)


def find_credentials(name: Any, value: Any) -> list[str]:
    """Return the texts in `value`, a part of a labelled object, that may be credentials.

    A generated word counts under any name, since the user has chosen not to store the object.
    """
    if type(value) is bytes and len(value) <= MAX_CREDENTIAL_LENGTH:
        value = value.decode(errors="replace")
    if type(value) is not str:
        return []
    is_generated = WORD_PATTERN.fullmatch(value) and GENERATED_TEXT_PATTERN.search(value)
    if is_generated or is_credential(name, value):
        return [value, value.removeprefix("Bearer ")]
    return [value[start:end] for start, end in _iter_credential_spans(value)]


def mask_environment_credentials(text: str) -> str:
    """Return `text` with MASK in place of each generated key that is in `os.environ`."""
    if GENERATED_TEXT_PATTERN.search(text):
        for name in os.environ:
            value = os.environ.get(name, "")  # Another thread may have deleted it.
            is_key = value in text and GENERATED_TEXT_PATTERN.search(value)
            # A path is in PWD and in GOOGLE_APPLICATION_CREDENTIALS, for example.
            if is_key and is_evident_credential(name, value) and not os.path.exists(value):
                text = text.replace(value, MASK)
    return text


def mask_credentials(name: Any, value: Any) -> Any:
    """Return a storable `value` with MASK in place of each credential, also within a string."""
    if type(value) is tuple:
        return tuple(mask_credentials(name, item) for item in value)
    return MASK if is_credential(name, value) else mask_evident_credentials(name, value)


def mask_evident_credentials(name: Any, value: Any) -> Any:
    """Like `mask_credentials`, but by the rule of `is_evident_credential`."""
    if type(value) is tuple:
        return tuple(mask_evident_credentials(name, item) for item in value)
    if type(value) is not str or len(value) < MIN_CREDENTIAL_LENGTH:
        return value
    if is_evident_credential(name, value):
        return MASK
    parts, offset = [], 0
    for start, end in sorted(_iter_credential_spans(value)):
        if start >= offset:  # Spans may overlap.
            parts += [value[offset:start], MASK]
        offset = max(offset, end)
    return "".join([*parts, value[offset:]])


def _iter_credential_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each part of `text` that has the syntax of a credential."""
    for match in URL_PASSWORD_PATTERN.finditer(text):
        yield match.span("secret")
    for match in ASSIGNED_NAME_PATTERN.finditer(text):
        name = match["name"]
        value = may_name_credential(name) and ASSIGNED_VALUE_PATTERN.match(text, match.end())
        if value and is_evident_credential(name, value["secret"]):
            yield value.span("secret")
    for pattern in GENERATED_CREDENTIAL_PATTERNS:
        for match in pattern.finditer(text):
            if GENERATED_TEXT_PATTERN.search(match["secret"]):
                yield match.span("secret")


def format_value(value: Any, name: Any = "") -> str:
    """Return a `repr` for an error message: without credentials, and only the type of an object."""
    if isinstance(value, Mapping):
        items = (f"{format_value(key)}: {format_value(item, key)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list | tuple | set | frozenset):
        text = ", ".join(format_value(item, name) for item in islice(value, MAX_FORMATTED_ITEMS))
        text += ", ..." * (len(value) > MAX_FORMATTED_ITEMS)
        if isinstance(value, tuple):
            return f"({text}{',' * (len(value) == 1)})"
        return f"[{text}]" if isinstance(value, list) else f"{{{text}}}"
    if isinstance(value, str | bytes):
        return repr(MASK if find_credentials(name, value) else value)
    is_scalar = isinstance(value, Number | np.generic | range | None)
    return repr(value) if is_scalar else f"<{type(value).__name__}>"


def mask_match(match: re.Match[str]) -> str:
    """Return the text of `match` with MASK in place of its group "secret"."""
    start, end = match.span("secret")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]
