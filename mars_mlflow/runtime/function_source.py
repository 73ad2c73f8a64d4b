"""Rebuild the code objects of functions that were pickled by value, such as a user's methods."""

import marshal
import sys
from types import CodeType


def compile_function(source: str, name: str, flags: int) -> CodeType:
    """Compile `source`, a function in a class in a function, and return the innermost's code.

    Nothing is executed. The outer scopes only declare free variables and mangle private names.
    """
    code = compile(source, "<saved model>", "exec", flags=flags, dont_inherit=True)
    for _ in range(3):
        # Lambdas in decorators and default values are compiled before the function itself.
        code = [x for x in code.co_consts if isinstance(x, CodeType)][-1]
    return code.replace(co_qualname=name)


def load_bytecode(bytecode: bytes, name: str, python_version: str) -> CodeType:
    """Load code that has no source. Another minor version of Python would crash on running it."""
    running_version = "{}.{}".format(*sys.version_info)
    if running_version != python_version:
        raise RuntimeError(
            f"The model holds {name} as bytecode of Python {python_version}, and this is Python "
            f"{running_version}. Load it with Python {python_version}, or pass --env-manager uv."
        )
    code: CodeType = marshal.loads(bytecode)
    return code
