"""Import the module of a command or public function on first use."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_without_gc(name: str) -> ModuleType:
    """Import the module `name`, and keep the garbage collector from traversing what it allocates.

    An import of pandas or MLflow allocates many objects, nearly all of which stay alive.
    """
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.unfreeze()  # Moves the objects to the oldest generation, where they can be collected.
        gc.enable()
