"""Collects the source texts of a command, which resume validation digests to detect edits.

Stores contain digests of these texts, so a change to their format invalidates stored runs.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ina_async.resume.source_digest import to_canonical_text

SCRIPT_SUFFIXES = {".py", ".sh", ".r", ".jl", ".js", ".rb", ".pl", ".lua", ".m"}
#: A larger file is assumed to be data or a binary. Only the re-evaluation detects changes to it.
MAX_SCRIPT_BYTES = 2**20


def get_source_texts(command: list[str]) -> dict[str, str]:
    """Return, by description, the text of each script and the command without script paths."""
    # Ignore the interpreter's directory and version: /usr/bin/python3.12 is equivalent to python.
    arguments = [re.sub(r"[\d.]*(\.exe)?$", "", Path(command[0]).name), *command[1:]]
    texts = {}
    for index, argument in enumerate(command):
        if script_path := _find_script(argument, command[index - 1] if index else None):
            arguments[index] = ""
            texts[f"the script {script_path}"] = _read_source(script_path)
            texts |= {
                f"the module {path.name} in {path.parent.name}": _read_source(path)
                for path in _find_local_imports(script_path)
            }
    return texts | {"the command": repr(arguments)}


def _find_script(argument: str, previous_argument: str | None) -> Path | None:
    """Return the script that `argument` names, as a path or as a module after `-m`."""
    stem = argument.replace(".", "/")
    candidates = [f"{stem}.py", f"{stem}/__main__.py"] if previous_argument == "-m" else [argument]
    for path in map(Path, candidates):
        with suppress(OSError, ValueError):  # An argument need not be a valid path.
            if path.is_file() and path.stat().st_size <= MAX_SCRIPT_BYTES:
                # A program name without a slash is resolved on PATH, not in the working directory.
                is_path = previous_argument or "/" in argument
                has_shebang = is_path and path.read_bytes().startswith(b"#!")
                if has_shebang or path.suffix.lower() in SCRIPT_SUFFIXES:
                    return path
    return None


def _find_local_imports(script_path: Path) -> list[Path]:
    """Return the modules next to a Python script that it imports, directly or transitively."""
    paths = [script_path.absolute()]
    script_directory = paths[0].parent
    for path in paths:  # Breadth-first: `paths` grows during the loop.
        with suppress(SyntaxError, ValueError, IndexError):
            for stem in _iter_import_stems(ast.parse(path.read_bytes()), path, script_directory):
                modules = (stem.with_suffix(".py"), stem / "__init__.py")
                paths += [module for module in modules if module.is_file() and module not in paths]
    return paths[1:]


def _iter_import_stems(tree: ast.AST, module_path: Path, script_directory: Path) -> Iterator[Path]:
    """Yield the path, without a suffix, of each module that `tree` may import."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (script_directory.joinpath(*alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base_directory = module_path.parents[node.level - 1] if node.level else script_directory
            yield (package := base_directory.joinpath(*(node.module or "").split(".")))
            yield from (package / alias.name for alias in node.names)


def _read_source(path: Path) -> str:
    """Return a script's text. Python source is canonicalized, so comments are ignored."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix == ".py" or "python" in text.partition("\n")[0]:
        with suppress(SyntaxError, ValueError):
            return to_canonical_text(ast.parse(text))
    return text
