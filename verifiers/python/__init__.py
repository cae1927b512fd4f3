"""The `python` verifier."""

from .verifier import PythonVerifier

__all__ = ["PythonVerifier"]
