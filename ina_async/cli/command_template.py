"""A command line with placeholders, and its expansion into the arguments for one trial."""

import re
import shutil
from collections.abc import KeysView
from typing import Any

import ina_async as ina
from ina_async.core.nesting import BranchPlaceholder

from .batch_files import is_batch_file, resolve_executable, validate_batch_arguments
from .values import format_argument

#: Matches an escaped `{{name}}` (group 1) or a placeholder `{name}` (group 2). Other braces, such
#: as those of JSON, do not match.
PLACEHOLDER_PATTERN = re.compile(r"\{(\{[\w.-]+\})\}|\{([^\W\d][\w.-]*)\}")
#: Matches `-v` and `--rate`, but not `-1`, `--` or `--rate=1`, which no separate value follows.
FLAG_PATTERN = re.compile(r"--?[^\W\d][\w.-]*|--\d[\w.-]*")
#: Matches `{name}` and `key={name}`, the arguments that can be omitted without losing other text.
OMITTABLE_ARGUMENT_PATTERN = re.compile(r"([\w.+-]+=)?\{[^{}]+\}")
EXAMPLE_COMMAND = "ina run space.toml --trials 50 -- python train.py --lr {lr}"
#: The `Task` attribute for each built-in placeholder. A parameter of the same name shadows it.
BUILTIN_PLACEHOLDERS = {"trial": "number", "worker": "worker", "seed": "seed", "folder": "folder"}


class DottedSpace(ina.Space):
    """A space whose resolved params keep the dotted names that placeholders use."""

    def resolve_params(self, stored_params: dict[str, Any]) -> dict[str, Any]:
        """Replace each choice label with its value, except the label of a branch."""
        params = dict(stored_params)
        for name, label in stored_params.items():
            parameter = self.get(name)
            if (
                isinstance(parameter, ina.Choice)
                and parameter.has_hidden_values
                and parameter.contains_value(label)
            ):
                value = parameter.values[parameter.get_index(label)]
                params[name] = label if value is BranchPlaceholder else value
        return params


class CommandTemplate:
    """A command whose placeholders have been validated against a space."""

    def __init__(self, command: list[str], space: ina.Space) -> None:
        _validate_command(command, space)
        self._command = command
        self._flag_valued_names = {name for name in space if _is_flag_valued(space[name])}
        #: The built-in placeholders that the command uses.
        self.builtin_names = _find_placeholders(*command) - space.keys()
        if is_batch_file(executable := resolve_executable(command[0])):
            self._validate_batch_command(executable, space)

    def _validate_batch_command(self, executable: str, space: ina.Space) -> None:
        """Reject before the run what `run_process` would reject in some of its trials."""
        fixed_texts = [PLACEHOLDER_PATTERN.sub("", argument) for argument in self._command[1:]]
        validate_batch_arguments(executable, [executable, *fixed_texts], "the command")
        for name, parameter in space.items():
            for label in parameter.labels if isinstance(parameter, ina.Choice) else ():
                arguments = self.expand_arguments(space.resolve_params({name: label}))
                validate_batch_arguments(executable, arguments, f"the choice {name}={label!r}")

    def get_builtin_values(self, task: ina.Task) -> dict[str, Any]:
        """Return only the values in use, because reading `task.folder` creates the directory."""
        return {name: getattr(task, BUILTIN_PLACEHOLDERS[name]) for name in self.builtin_names}

    def expand_arguments(self, values: dict[str, Any]) -> list[str]:
        """Substitute `values`, omitting each inactive parameter's argument and its flag."""
        expanded = []
        for argument, next_argument in zip(self._command, [*self._command[1:], ""], strict=True):
            is_flag = self._is_flag_for(argument, next_argument)
            if _find_placeholders(next_argument if is_flag else argument) <= values.keys():
                expanded += self._expand_argument(argument, values)
        return expanded

    def _is_flag_for(self, argument: str, next_argument: str) -> bool:
        """Return whether `argument` is a flag whose value is the placeholder `next_argument`."""
        name = _match_placeholder(next_argument)
        if name is None or not FLAG_PATTERN.fullmatch(argument):
            return False
        has_same_name = argument.lstrip("-").replace("-", "_") == name.replace("-", "_")
        return has_same_name or name not in self._flag_valued_names

    def _expand_argument(self, argument: str, values: dict[str, Any]) -> list[str]:
        def replace_match(match: re.Match[str]) -> str:
            escaped_text, name = match.groups()
            return escaped_text or format_argument(values[name])

        if name := _match_placeholder(argument):
            if isinstance(values[name], tuple | list):
                return [format_argument(item) for item in values[name]]
            if name in self._flag_valued_names and values[name] == "":
                return []
        return [PLACEHOLDER_PATTERN.sub(replace_match, argument)]


def _is_flag_valued(parameter: ina.Parameter) -> bool:
    """Return whether every non-empty choice starts with a flag, as in `["", "--augment"]`."""
    if not isinstance(parameter, ina.Choice):
        return False
    choices = [value for value in parameter.values if value not in ("", (), [])]
    first_items = [value[0] if isinstance(value, tuple | list) else value for value in choices]
    return bool(choices) and all(
        isinstance(item, str) and FLAG_PATTERN.match(item) is not None for item in first_items
    )


def _validate_command(command: list[str], space: ina.Space) -> None:
    if not command:
        raise ina.ConfigError(f"expected a program after --, as in: {EXAMPLE_COMMAND}")
    program = command[0]
    if (" " in program or not _find_placeholders(program)) and not shutil.which(program):
        raise ina.ConfigError(
            f"{program!r} is not an executable program; pass the program and its arguments as "
            f"separate arguments, as in: {EXAMPLE_COMMAND}"
        )
    for argument in command:
        _validate_argument(argument, space)
    # A parameter that only activates others affects the command without a placeholder.
    parent_names = {parent for parameter in space.values() for parent in parameter.when}
    used_names = _find_placeholders(*command) | parent_names
    for name in space.axes:
        if name not in used_names:
            raise ina.ConfigError(
                f"the command never uses {{{name}}}; add the placeholder or remove the parameter"
            )


def _validate_argument(argument: str, space: ina.Space) -> None:
    for name in space:
        if f"{{{name}:" in argument:
            raise ina.ConfigError(
                f"{argument!r}: format specifiers are not supported; write {{{name}}}"
            )
    for name in _find_placeholders(argument):
        member_names = [member for member in space if member.startswith(f"{name}.")]
        if member_names and name not in space:
            raise ina.ConfigError(
                f"{{{name}}} is a group; use a placeholder for each of its parameters, "
                f"as in {{{member_names[0]}}}"
            )
        if name not in (*space, *BUILTIN_PLACEHOLDERS):
            raise ina.ConfigError(
                f"the command uses {{{name}}}, which is not one of {', '.join(space)}; "
                "double the braces to escape them"
            )
        if (
            name in space
            and space[name].when
            and not OMITTABLE_ARGUMENT_PATTERN.fullmatch(argument)
        ):
            raise ina.ConfigError(
                f"{argument!r} would be omitted whenever {name} is inactive; pass {{{name}}} as a "
                f"separate argument, as in --{name} {{{name}}} or {name}={{{name}}}"
            )


def _find_placeholders(*arguments: str) -> KeysView[str]:
    """Return the names of the placeholders in `arguments` as an ordered set."""
    matches = (match for argument in arguments for match in PLACEHOLDER_PATTERN.finditer(argument))
    return dict.fromkeys(match[2] for match in matches if match[2]).keys()


def _match_placeholder(argument: str) -> str | None:
    """Return the placeholder's name if `argument` consists of exactly one placeholder."""
    match = PLACEHOLDER_PATTERN.fullmatch(argument)
    return match[2] if match else None
