"""Transfers the warning filters without importing the libraries that define their categories."""

import sys
from typing import Any

from .library_settings import Settings, SettingsAccessor

#: The module and the qualified name of a warning class.
CategoryName = tuple[str, str]


class _CategoryMatcher(type):
    """The type of a substitute for a category that is not imported. It matches by name."""

    def __subclasscheck__(cls, category: type) -> bool:
        return _get_category_name(cls) in map(_get_category_name, category.__mro__)


def _get_category_name(category: type) -> CategoryName:
    return category.__module__, category.__qualname__


def _resolve_category(module_name: str, name: str) -> type:
    category = getattr(sys.modules.get(module_name), "__dict__", {}).get(name)
    if isinstance(category, type):
        return category
    return _CategoryMatcher(name, (Warning,), {"__module__": module_name})


def _read_filters(warnings: Any) -> Settings:
    return {
        "filters": [
            # `simplefilter` also accepts a tuple of categories.
            (action, message, _get_category_name(category), module, line)
            for action, message, categories, module, line in warnings.filters
            for category in (categories if isinstance(categories, tuple) else [categories])
        ]
    }


def _write_filters(warnings: Any, _: str, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(
        (action, message, _resolve_category(*category_name), module, line)
        for action, message, category_name, module, line in filters
    )


WARNINGS_ACCESSOR = SettingsAccessor(_read_filters, _write_filters)
