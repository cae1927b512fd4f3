"""A task's `database`: the path of a SQLite file, or a server's URL, which may hold a password."""

import re

_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://")
_PARAMETERS = re.compile(r"\?(?=\w+=)")
_SECRET_NAME = re.compile(r"password|secret|_key\Z|%", re.IGNORECASE)


def is_url(text: str) -> bool:
    return bool(_SCHEME.match(text))


def without_secrets(url: str) -> str:
    """The address as it may be shown or stored. A path stays as it is."""
    if not (scheme := _SCHEME.match(url)):
        return url
    login, place = split_login(url)
    user = re.split(r"[:?]", login)[0]
    place, _, parameters = place.partition("?")
    pairs = [parameter.partition("=") for parameter in parameters.split("&")]
    kept = "&".join(f"{name}={value}" for name, equals, value in pairs if equals and not _SECRET_NAME.search(name))
    return scheme[0] + (user and f"{user}@") + place + (kept and f"?{kept}")


def split_login(url: str) -> tuple[str, str]:
    """`user:password`, and what follows it. A password is found whole even where its `@` or `/` is not escaped."""
    rest = url.partition("://")[2]
    login = re.match(r"(?:[^@/?]*:[^@/]*@)?", rest)
    parameters = _PARAMETERS.search(rest, login.end() if login else 0)
    end = rest.rfind("@", 0, parameters.start() if parameters else len(rest))
    return rest[: max(end, 0)], rest[end + 1 :]
