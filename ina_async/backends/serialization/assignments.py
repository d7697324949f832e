"""Finds what the user's source assigns, to decide whether a worker needs an unpicklable value.

Such a value can be neither sent nor compared, so only the source shows where it came from.
"""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType


def find_script_assignments() -> set[str]:
    """Return the attributes that the script assigns: `database` for `config.database = connect()`.

    Such an attribute is no longer the object that its module creates on import.
    """
    source = "".join(linecache.getlines(getattr(sys.modules["__main__"], "__file__", "")))
    return {
        node.attr
        for node in _iter_nodes(source)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) != "self"
    }


def find_lazy_globals(function: FunctionType) -> set[str]:
    """Return the module variables that `function` both reads and assigns, as a lazy getter does.

    Assigning an item or an attribute of a variable counts as assigning the variable.
    """
    try:
        source = inspect.getsource(function.__code__)
    except OSError:
        return set()
    read_names, assigned_names, declared_globals = set[str](), set[str](), set[str]()
    # A method's source is indented, and `textwrap.dedent` fails on multiline strings.
    for node in _iter_nodes(f"if True:\n{source}" if source[0].isspace() else source):
        match node:
            case ast.Global(names):
                declared_globals.update(names)
            case ast.Name(name, ast.Load()):
                read_names.add(name)
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                assigned_names.update(_get_variable_names(node, function))
    return assigned_names | (declared_globals & read_names)


def _get_variable_names(target: ast.expr, function: FunctionType) -> list[str]:
    """Return `config` and `POOL` for `config.POOL[key]`, or nothing if `config` is not a global."""
    names = []
    while isinstance(target, ast.Attribute | ast.Subscript):
        if isinstance(target, ast.Attribute):
            names.append(target.attr)
        target = target.value
    if not isinstance(target, ast.Name) or target.id not in function.__globals__:
        return []
    variable, *attributes = target.id, *reversed(names)
    is_module = inspect.ismodule(function.__globals__[variable])
    return attributes[:1] if is_module else [variable]


def _iter_nodes(source: str) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError):
        yield from ast.walk(ast.parse(source))
