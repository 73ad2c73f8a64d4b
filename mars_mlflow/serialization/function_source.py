"""Pickle a function's code as its source, since bytecode runs on one minor version of Python."""

import __future__

import ast
import marshal
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from mars_mlflow.runtime.function_source import compile_function, load_bytecode

type Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def reduce_code(code: CodeType) -> tuple[Callable[..., CodeType], tuple[Any, ...]]:
    """Reduce `code` to source or, if it has none (a dataclass's `__init__`), to bytecode."""
    with warnings.catch_warnings(action="ignore"):  # The import has shown any SyntaxWarning.
        if source := _extract_source(code):
            flags = code.co_flags & __future__.annotations.compiler_flag
            compiled = compile_function(source, code.co_qualname, flags)
            if (compiled.co_name, compiled.co_freevars) == (code.co_name, code.co_freevars):
                return compile_function, (source, code.co_qualname, flags)
    python_version = "{}.{}".format(*sys.version_info)
    return load_bytecode, (marshal.dumps(code), code.co_qualname, python_version)


def _extract_source(code: CodeType) -> str | None:
    """Return the function alone, since the rest of its file and its comments may hold secrets."""
    try:
        tree, module_code = _compile_module(Path(code.co_filename).read_bytes())
    except OSError, SyntaxError, ValueError:
        return None
    matches = list(_find_definitions(tree, code))
    if len(matches) != 1 or code not in _walk_code(module_code):  # Else edited since its import.
        return None
    definition, class_name = matches[0]
    # Name mangling ignores the underscore, which keeps the class from shadowing the real one.
    scopes: Any = ast.parse(f"def _({', '.join(code.co_freevars)}):\n class ___{class_name}: pass")
    statement = ast.Expr(definition) if isinstance(definition, ast.Lambda) else definition
    scopes.body[0].body[0].body = [statement]
    return ast.unparse(scopes)


@lru_cache(maxsize=32)
def _compile_module(source: bytes) -> tuple[ast.Module, CodeType]:
    tree = ast.parse(source)
    return tree, compile(tree, "<module>", "exec", dont_inherit=True)


def _find_definitions(
    parent: ast.AST, code: CodeType, class_name: str = ""
) -> Iterator[tuple[Definition, str]]:
    """Yield each definition with the name and line of `code`, and its enclosing class's name."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            line = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
            if (getattr(node, "name", "<lambda>"), line) == (code.co_name, code.co_firstlineno):
                yield node, class_name
        inner_class_name = node.name if isinstance(node, ast.ClassDef) else class_name
        yield from _find_definitions(node, code, inner_class_name)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)
