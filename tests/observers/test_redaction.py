import pytest

from ina_async.observers.mirror.redaction import find_secrets, redact_error, redact_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET https://me:hunter2@host/a failed", "GET https://***@host/a failed"),
        ("https://hunter2@host", "https://***@host"),
        ("redis://:hun@ter/2#'@host:1", "redis://***@host:1"),
        ("db://host?user=me&password=hunter2&a=1", "db://host?user=me&password=***&a=1"),
        ("/a?access_token=hunter2&apiKey=b&sig=c", "/a?access_token=***&apiKey=***&sig=***"),
        ("host=db password='hunter two' port=1", "host=db password=*** port=1"),
        ("?odbc_connect=UID%3Dme%3BPWD%3Dhunter2", "?odbc_connect=UID%3Dme%3BPWD%3D***"),
        ("{'password': 'hunter2', 'port': 1}", "{'password': ***, 'port': 1}"),
        ("invalid header 'Bearer hunter2\\n'", "invalid header 'Bearer ***\\n'"),
    ],
)
def test_credential_syntax_is_masked(text, expected):
    assert redact_text(text, []) == expected


@pytest.mark.parametrize("text", ["Hunter Twö", "hunter%20tw%C3%B6", "host 'hunter'"])
def test_known_secret_is_masked_in_any_spelling(text):
    assert "hunter" not in redact_text(text, find_secrets("db://me:hunter twö@host")).lower()


@pytest.mark.parametrize(
    "text",
    ["sqlite:///a@b.db", "http://host:80/a", "max_tokens=5, key=3", "Basic authentication failed"],
)
def test_error_without_secrets_is_unchanged(text):
    error = OSError(text)
    assert redact_error(error, find_secrets(text)) is error
