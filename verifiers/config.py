"""Settings for how answers are graded."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from .base import Settings
from .paths import FUNCTION, FunctionName, LocalPath, NameOrPath

Kind = Literal["math", "sql", "python", "text", "choice", "json", "command", "judge"]
ENVIRONMENT = "environment"
"""As a reward's function: the `get_reward` method of the agent's environment."""

_OWN_SETTINGS = {
    "sql": ("expects",),
    "text": ("match",),
    "json": ("json_schema",),
    "command": ("command", "files", "answer_file"),
    "judge": ("rubric", "model", "url", "api_key_env", "concurrency", "pass_mark"),
}
_REQUIRED = {"command": ("command",), "judge": ("rubric", "model")}
_JUDGE_SECONDS = 120.0


class VerifierConfig(Settings):
    kind: Kind
    expects: Literal["query", "result"] = "query"
    """For `sql`: whether the answer is a query, or states the gold query's result."""
    match: Literal["exact", "normalised", "f1"] = "normalised"
    """For `text`."""
    json_schema: dict[str, Any] | LocalPath | None = None
    """For `json`: a schema, or the file that holds one."""
    command: str | None = None
    """For `command`: a shell line that exits with 0 when the answer is right."""
    files: LocalPath | None = None
    """For `command`: the folder that it runs in a copy of."""
    answer_file: str = "answer"
    """For `command`: where in that copy the answer is written."""
    rubric: str | None = None
    """For `judge`: what a good answer is."""
    model: NameOrPath | None = None
    """For `judge`: a model that `url` serves or, without one, a Hub name or a folder."""
    url: str | None = None
    api_key_env: str | None = None
    """The name of the environment variable that holds the key for `url`."""
    concurrency: int = Field(default=8, ge=1, le=256)
    pass_mark: float = Field(default=8.0, gt=0, le=10)
    """For `judge`, out of 10."""
    timeout: float = Field(default=5.0, gt=0, le=3600)
    """Seconds of processor time for one answer, so waiting does not count; for a judge, seconds for one request."""

    @model_validator(mode="before")
    @classmethod
    def _judges_take_longer(cls, values: Any) -> Any:
        is_judge = isinstance(values, dict) and values.get("kind") == "judge"
        return {"timeout": _JUDGE_SECONDS} | values if is_judge else values

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "")
        if url is not None and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError("give the whole address, such as http://localhost:8000/v1")
        if "@" in parts.netloc or parts.query:
            raise ValueError("the URL is stored, so it may hold no password or query; name a variable in api_key_env")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the name of an environment variable, in capitals, and not the key itself")
        return name

    @model_validator(mode="after")
    def _settings_fit_the_kind(self) -> Self:
        for kind, names in _OWN_SETTINGS.items():
            for name in names:
                # Stored configs spell out every default.
                if kind != self.kind and getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"`{name}` applies only to the {kind} verifier; remove it for {self.kind}")
        for name in _REQUIRED.get(self.kind, ()):
            if not getattr(self, name):
                raise ValueError(f"the {self.kind} verifier needs `{name}`")
        if self.api_key_env and not self.url:
            raise ValueError("`api_key_env` names the key for a `url`; add that")
        return self


class RewardConfig(Settings):
    function: FunctionName
    role: Literal["outcome", "shaping"] = "outcome"
    """An outcome says whether the answer is right. Shaping only orders answers whose outcomes are equal."""
    weight: PositiveFloat = 1.0
    range: tuple[float, float] = (0.0, 1.0)
    pass_mark: float | None = None
    """The least value that counts as right; by default, the top of the range."""
    timeout: float = Field(default=30.0, gt=0, le=3600)
    """Seconds for one call."""

    @model_validator(mode="after")
    def _marks_fit(self) -> Self:
        low, high = self.range
        if low >= high:
            raise ValueError("`range` is the lowest value and then the highest, such as [0, 1]")
        if self.pass_mark is not None and self.role == "shaping":
            raise ValueError("shaping neither passes nor fails; remove `pass_mark`")
        if self.pass_mark is not None and not low < self.pass_mark <= high:
            raise ValueError(f"`pass_mark` must be above {low:g} and at most {high:g}, which is the `range`")
        return self


def _long_form(value: Any) -> Any:
    return {"function": value} if isinstance(value, str) else value


Reward = Annotated[RewardConfig, FUNCTION, BeforeValidator(_long_form)]
"""A reward's settings, or just its `file.py:name`."""
