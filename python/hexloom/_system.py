"""Chooses the module that knows this system."""

import sys

if sys.platform == "win32":
    from hexloom import _windows as system
else:
    from hexloom import _linux as system

__all__ = ["system"]
