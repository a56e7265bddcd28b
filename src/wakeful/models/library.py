"""The one way to load Pydantic AI, which takes over a second and so is loaded only for need."""

import importlib
import threading
from types import ModuleType

# The library's modules import each other in cycles, which is safe on only one thread at a time.
LOADING = threading.RLock()


def load(module: str) -> ModuleType:
    with LOADING:
        return importlib.import_module(f"pydantic_ai.{module}")
