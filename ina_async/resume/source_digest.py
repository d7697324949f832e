"""Hashes the source code of an objective, so that a resume detects edits.

Each function that the objective depends on, and each constant that those functions read, gets a
digest of its syntax tree. A digest is the same on every Python version, and ignores comments,
docstrings, annotations and formatting. Runtime values are not hashed: `reevaluation` covers them.
"""

import ast
import functools
import hashlib
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType
from typing import Any

from ..core.parameters import Choice
from ..core.space import Space
from ..user_code import DependencyGraph, is_user_file
from .fingerprint import compute_fingerprint

#: Maps each digest to a description of its source, such as "the function train".
SourceDigests = dict[str, str]
DIGEST_LENGTH = 12
IGNORED_AST_FIELDS = {"annotation", "returns", "type_comment", "kind", "ctx"}
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def compute_source_digests(objective: Any, space: Space, setup: Any = None) -> SourceDigests:
    """Hash `objective`, `setup` and the labelled objects in `space`, with their dependencies.

    A non-Python objective returns its source texts, by description, from `get_source_texts()`.
    """
    if hasattr(type(objective), "get_source_texts"):
        source_texts = objective.get_source_texts()
        return {compute_digest(text): description for description, text in source_texts.items()}
    # A store contains only the labels, so the objects count as part of the objective.
    labelled_objects = [
        value
        for parameter in space.values()
        if isinstance(parameter, Choice) and parameter.is_labelled
        for value in parameter.values
    ]
    return _hash_sources(DependencyGraph(objective, setup, *labelled_objects))


def compute_constraint_digest(constraint: Any) -> str:
    """Hash the source of `constraint`, and the current values that it is bound to or reads."""
    dependencies = DependencyGraph(constraint)
    variables = {(name, compute_fingerprint(scope[name])) for scope, name in dependencies.variables}
    return compute_fingerprint([constraint, set(_hash_sources(dependencies)), variables])


def _hash_sources(dependencies: DependencyGraph) -> SourceDigests:
    return {
        compute_digest(to_canonical_text(tree)): description
        for description, tree in _iter_syntax_trees(dependencies)
    }


def find_edited_sources(stored_digests: SourceDigests, current_digests: SourceDigests) -> list[str]:
    """Describe the sources that were replaced. Only adding or only removing sources is no edit."""
    if current_digests.keys() <= stored_digests.keys():
        return []
    removed_digests = stored_digests.keys() - current_digests.keys()
    return sorted({stored_digests[digest] for digest in removed_digests})


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:DIGEST_LENGTH]


def to_canonical_text(node: Any) -> str:
    """Serialize a syntax tree. `ast.dump` and `ast.unparse` differ between Python versions."""
    if isinstance(node, list):
        items = (to_canonical_text(item) for item in node if not _is_constant_statement(item))
        return f"[{','.join(items)}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (
        f"{name}={to_canonical_text(value)}"
        for name, value in ast.iter_fields(node)
        if name not in IGNORED_AST_FIELDS and value not in (None, [])
    )
    # Newer Python versions add empty string constants to f-strings.
    if isinstance(node, ast.JoinedStr):
        return to_canonical_text(
            [part for part in node.values if getattr(part, "value", None) != ""]
        )
    return f"{type(node).__name__}({','.join(fields)})"


def _is_constant_statement(node: Any) -> bool:
    """Return whether `node` is a docstring, or another statement that is only a constant."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _iter_syntax_trees(dependencies: DependencyGraph) -> Iterator[tuple[str, Any]]:
    """Yield (description, syntax tree) for each function, constant and lazily imported module."""
    parse_file = functools.cache(_SourceFile)
    for function in dependencies.functions:
        if node := parse_file(function.__code__.co_filename).find_definition(function):
            parts = [node.args, node.body, getattr(node, "decorator_list", [])]
            yield f"the function {function.__code__.co_qualname}", parts
    constants = [(namespace.get("__file__"), name) for namespace, name in dependencies.variables]
    for user_class in dependencies.classes:
        path = getattr(sys.modules.get(user_class.__module__), "__file__", None)
        constants += [(path, f"{user_class.__name__}.{name}") for name in vars(user_class)]
    for path, name in constants:
        if is_user_file(path) and (values := parse_file(path).literals.get(name)):
            yield f"the constant {name}", [name, values]
    for module_name in dependencies.imports:
        if path := _find_user_module_path(module_name):
            yield f"the module {module_name}", parse_file(path).tree


class _SourceFile:
    """A parsed source file or notebook cell. It is empty if it cannot be read or parsed."""

    def __init__(self, path: str) -> None:
        linecache.checkcache(path)
        self.tree = ast.Module([], [])
        with suppress(SyntaxError, ValueError):
            self.tree = ast.parse("".join(linecache.getlines(path)))
        self._functions = [node for node in ast.walk(self.tree) if isinstance(node, FunctionNode)]
        #: The literals that are assigned to each `name` and `Class.name` outside functions.
        self.literals: dict[str, list[ast.expr]] = defaultdict(list)
        self._collect_literals(self.tree, "")

    def find_definition(self, function: FunctionType) -> FunctionNode | None:
        code = function.__code__
        candidates = [
            node for node in self._functions if getattr(node, "name", "<lambda>") == code.co_name
        ]
        if code.co_name != "<lambda>":
            # Take the nearest, since the file may have been edited after it was imported.
            return min(
                candidates, key=lambda node: abs(node.lineno - code.co_firstlineno), default=None
            )
        # Of several lambdas on one line, select the rightmost that starts before this one's code.
        instruction_positions = [
            (line, column)
            for line, _, column, end_column in code.co_positions()
            if line and column and end_column
        ]
        preceding_lambdas = [
            node
            for node in candidates
            if node.lineno == code.co_firstlineno
            and all((node.lineno, node.col_offset) <= start for start in instruction_positions)
        ]
        return max(preceding_lambdas, key=lambda node: node.col_offset, default=None)

    def _collect_literals(self, node: ast.AST, prefix: str) -> None:
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                for name, value in zip(names, values, strict=False):
                    self._collect_literals(ast.Assign([name], value), prefix)
            case (
                ast.Assign(targets=[ast.Name(id=variable)], value=value)
                | ast.AnnAssign(target=ast.Name(id=variable), value=ast.expr() as value)
            ):
                if _is_literal(value):
                    self.literals[prefix + variable].append(value)
            case _ if not isinstance(node, FunctionNode):
                for child in ast.iter_child_nodes(node):
                    child_prefix = f"{node.name}." if isinstance(node, ast.ClassDef) else prefix
                    self._collect_literals(child, child_prefix)


def _is_literal(value: ast.expr) -> bool:
    """Return whether `value` reads no variables. A call such as `Config(rate=0.1)` qualifies."""
    callees = {call.func for call in ast.walk(value) if isinstance(call, ast.Call)}
    callee_nodes = {node for callee in callees for node in ast.walk(callee)}
    nodes = set(ast.walk(value)) - callee_nodes
    return not any(isinstance(node, ast.Name) for node in nodes)


def _find_user_module_path(module_name: str) -> str | None:
    """Return the path of a user module without importing it, which could have side effects."""
    spec: ModuleSpec | None = None
    for part in module_name.split("."):
        search_paths = list(spec.submodule_search_locations or ()) if spec else None
        if (spec := PathFinder.find_spec(part, search_paths)) is None:
            return None
    return spec.origin if spec and is_user_file(spec.origin) else None
