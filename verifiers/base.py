"""What every part of weightloop builds on: the error for bad input, strict settings, and stable hashes."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


class InputError(Exception):
    """The user's config, file or argument is wrong. The message names the place and the cure."""


class Settings(BaseModel):
    """A config section: immutable, and a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def digest(*parts: object) -> str:
    """A short hash of JSON-like values that is the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on the parts alone, so that no result depends on call order."""
    return int(digest(*parts), 16) >> 1
