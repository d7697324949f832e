"""Rejects arguments that Windows would not pass to a batch file as plain text.

Windows runs a batch file through cmd.exe, which parses the command line again. No quoting is safe
for every batch file, because the file's own `%1` or `call` can expand an argument once more.
"""

import re
import shutil
import sys
from collections.abc import Iterable

import ina_async as ina

USES_CMD_EXE = sys.platform == "win32"
#: Windows ignores trailing periods and spaces in a file name.
BATCH_FILE_PATTERN = re.compile(r"\.(bat|cmd)[. ]*$", re.IGNORECASE)
CMD_METACHARACTER_PATTERN = re.compile(r'[&|<>^%!"\r\n]')


def resolve_executable(program: str) -> str:
    # Windows searches the running interpreter's directory before PATH, bypassing a venv.
    return shutil.which(program) or program


def is_batch_file(executable: str) -> bool:
    return USES_CMD_EXE and BATCH_FILE_PATTERN.search(executable) is not None


def validate_batch_arguments(executable: str, arguments: Iterable[str], origin: str) -> None:
    """Raise `ConfigError` if an argument has a metacharacter. `origin` names the arguments."""
    # The message omits the argument, which may be the secret value of a labelled choice.
    if match := CMD_METACHARACTER_PATTERN.search("".join(arguments)):
        raise ina.ConfigError(
            f"{origin} contains {match[0]!r}, which cmd.exe would interpret because {executable} "
            "is a batch file; remove the character, or run the program that the file starts"
        )
