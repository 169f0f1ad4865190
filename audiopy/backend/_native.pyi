# The extension built from native/. Only this package calls it, after checking shapes and types.
from typing import Any

def __getattr__(name: str) -> Any: ...
