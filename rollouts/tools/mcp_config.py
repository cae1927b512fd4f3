"""The settings of an MCP server. They are stored in checkpoints, so they name secrets and never hold one."""

import os
import re
from typing import Annotated, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import ConfigDict, Field, field_validator, model_validator

from ...verifiers.base import Settings
from ...verifiers.paths import Anchor

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SECRET_NAME = re.compile(r"(key|token|secret|password|auth|signature)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/@:]*:[^/@]+@")
_IN_HEADERS = 'Send it in `headers`, as in {Authorization: "Bearer ${MY_TOKEN}"}'

# A bare word, such as the `server` of `python -m server`, stays as it is even where a folder has that name.
_Argument = Annotated[str, Anchor(lambda value, path: ("." in value or "/" in value) and os.path.exists(path))]  # noqa: PTH110


class McpServer(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    tools: list[str] = Field(min_length=1)
    """The allow-list: the model sees and calls no others."""
    command: list[_Argument] = Field(default_factory=list)
    """A program that speaks MCP on its standard streams, and its arguments."""
    env: list[str] = Field(default_factory=list)
    """Names of the environment variables that `command` is given."""
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    """For `url`. Each takes its value from the environment, through `${NAME}`."""

    @field_validator("command")
    @classmethod
    def _check_command(cls, command: list[str]) -> list[str]:
        for argument, following in zip(command, [*command[1:], "-"], strict=False):
            if _URL_PASSWORD.search(argument):
                raise ValueError("a URL in it holds a password, which would be stored. Name a variable in `env`")
            name, equals, _ = argument.partition("=")
            if _SECRET_NAME.search(name) and (equals or (name.startswith("--") and not following.startswith("-"))):
                raise ValueError(f"`{name}` looks like a secret, which would be stored. Name a variable in `env`")
        return command

    @field_validator("env")
    @classmethod
    def _check_names(cls, names: list[str]) -> list[str]:
        if not all(name.isidentifier() for name in names):
            raise ValueError("list only the names of variables, and set their values in the environment")
        return names

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("it must start with http:// or https://")
            if "@" in parts.netloc or any(_SECRET_NAME.search(name) for name, _ in parse_qsl(parts.query)):
                raise ValueError(f"it holds a secret, which would be stored. {_IN_HEADERS}")
        return url

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not VARIABLE.search(value):
                raise ValueError(f"`{name}` would be stored as written. Name a variable in it, as ${{MY_TOKEN}}")
        return headers

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a `command` or a `url`")
        if self.headers if self.command else self.env:
            raise ValueError("`env` goes with `command`, and `headers` with `url`")
        return self
