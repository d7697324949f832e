import pytest

from ina_async.backends.process.exit_codes import describe_exit_code


@pytest.mark.parametrize(
    ("platform", "exit_code", "expected_text"),
    [
        ("linux", -11, "terminated by SIGSEGV"),
        ("linux", 3, "exited with code 3"),
        ("win32", 7, "exited with code 7"),
        ("win32", 3, "crashed with abort() or a segmentation fault"),
        ("win32", 0xC0000005, "crashed with an access violation"),
        ("win32", 0xC0000135, "crashed with a system error (code 0xC0000135)"),
        ("win32", 0xC000013A, "terminated by a closed console"),
    ],
)
def test_description_names_the_cause(platform, exit_code, expected_text):
    assert expected_text in describe_exit_code(exit_code, platform)
