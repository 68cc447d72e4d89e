"""Streaming extreme multi-label classification."""

import importlib
from typing import TYPE_CHECKING, Any

from streamxml.errors import InputError, SettingsError, StateError, StreamxmlError

if TYPE_CHECKING:
    from streamxml.api.classifier import Classifier
    from streamxml.events.predictions import Reason, ScoredLabel

__all__ = [
    "Classifier",
    "InputError",
    "Reason",
    "ScoredLabel",
    "SettingsError",
    "StateError",
    "StreamxmlError",
]

# Loaded on first use, so that the command line starts without the compiler.
_LAZY = {
    "Classifier": "api.classifier",
    "Reason": "events.predictions",
    "ScoredLabel": "events.predictions",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
