"""Finds the attributes in which a class keeps its constructor's arguments."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from ..user_code import collect_operands, is_user_file, iter_instructions

#: Calling one of these on an argument gives the same value in every process.
PURE_CALLABLE_NAMES = {"get", "pop", "bool", "int", "float", "str", "list", "tuple", "dict", "Path"}
#: An instruction whose name contains one of these ends an expression, or a branch of it.
BOUNDARY_OPNAME_PARTS = ("STORE", "POP", "JUMP", "RETURN")


@dataclass(frozen=True)
class Constructor:
    """What the `__init__` methods of a class and of its bases do with their arguments."""

    #: By parameter name.
    defaults: dict[str, Any]
    #: The parameters that each attribute is computed from, as in `self.size = width`.
    derived_attributes: dict[str, set[str]]
    has_variadic_keywords: bool
    #: The attributes that a method assigns or a descriptor computes, which `**kwargs` did not set.
    declared_attributes: set[str]


def inspect_constructor(cls: type) -> Constructor:
    initializers: list[FunctionType] = []
    state_attributes: set[str] = set()
    initialized_attributes: set[str] = set()
    for base in reversed(cls.__mro__):
        for name, member in vars(base).items():
            if type(member) is FunctionType and name == "__init__":
                initializers.append(member)
                initialized_attributes |= _find_assigned_attributes(member)
            elif type(member) is FunctionType:
                state_attributes |= _find_assigned_attributes(member)
            elif hasattr(type(member), "__get__"):
                initialized_attributes.add(name)
    parameters: list[inspect.Parameter] = []
    constructors: list[Any] = [*initializers, cls] if initializers else []
    for constructor in constructors:
        with suppress(TypeError, ValueError):
            parameters += inspect.signature(constructor).parameters.values()
    return Constructor(
        defaults={parameter.name: parameter.default for parameter in parameters},
        # A library's next version may derive other attributes.
        derived_attributes={
            name: parameter_names
            for initializer in initializers
            if is_user_file(initializer.__code__.co_filename)
            for name, parameter_names in _iter_derived_attributes(initializer.__code__)
            if name not in state_attributes
        },
        has_variadic_keywords=any(p.kind is p.VAR_KEYWORD for p in parameters),
        declared_attributes=state_attributes | initialized_attributes,
    )


def _find_assigned_attributes(method: FunctionType) -> set[str]:
    return collect_operands(list(iter_instructions(method.__code__)), "STORE_ATTR")


def _iter_derived_attributes(code: CodeType) -> Iterator[tuple[str, set[str]]]:
    """Yield each attribute that is assigned a pure expression of parameters, with those."""
    arguments = inspect.getargs(code)
    parameter_names = {*arguments.args[1:], arguments.varargs, arguments.varkw}
    expression: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_ATTR" and _is_pure(expression):
            # The last variable is the object that gets the attribute.
            *source_names, target_name = _list_variable_names(expression) or [""]
            is_derived = source_names and parameter_names.issuperset(source_names)
            if is_derived and target_name in arguments.args[:1]:
                yield instruction.argval, set(source_names)
        elif instruction.opname.startswith("STORE_FAST"):
            parameter_names.discard(instruction.argval)
        is_boundary = any(part in instruction.opname for part in BOUNDARY_OPNAME_PARTS)
        expression = [] if is_boundary else [*expression, instruction]


def _is_pure(expression: list[dis.Instruction]) -> bool:
    call_count = sum(instruction.opname.startswith("CALL") for instruction in expression)
    names = [instruction.argval for instruction in expression if instruction.opcode in dis.hasname]
    has_pure_globals = collect_operands(expression, "LOAD_GLOBAL") <= PURE_CALLABLE_NAMES
    return has_pure_globals and call_count <= sum(name in PURE_CALLABLE_NAMES for name in names)


def _list_variable_names(expression: list[dis.Instruction]) -> list[str]:
    operands = (i.argval for i in expression if i.opname.startswith(("LOAD_FAST", "LOAD_DEREF")))
    # From Python 3.13, one instruction can load two variables.
    return [name for item in operands for name in (item if type(item) is tuple else [item])]
