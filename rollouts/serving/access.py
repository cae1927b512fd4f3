"""Who may call the server: programs on this machine, or anyone who has its key."""

import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from ...verifiers.base import InputError
from .limits import Refusal

KEY_VARIABLE = "WEIGHTLOOP_API_KEY"
_HOST_HEADER = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")


def _is_loopback(host: str) -> bool:
    """No name is looked up, since a name can come to mean another address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    host: str
    key: str = field(repr=False)

    @classmethod
    def for_host(cls, host: str) -> Self:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key or _is_loopback(host)):
            raise InputError(
                f"Other machines could reach {host or 'every address'}, so it needs a key. "
                f"Put one in {KEY_VARIABLE}, or leave out --host."
            )
        return cls("127.0.0.1" if host.lower() == "localhost" else host, key)

    def listen(self, port: int) -> socket.socket:
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            return socket.create_server((self.host, port), family=family, backlog=1024)
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on {self.host}:{port}. Name another --port or --host. ({error})") from None

    def check(self, headers: Mapping[str, str]) -> None:
        if self.key:
            scheme, _, given = headers.get("Authorization", "").partition(" ")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(os.fsencode(given), os.fsencode(self.key))):
                raise Refusal("Send the server's key, as `Authorization: Bearer KEY`.", 401, "invalid_api_key")
            return
        # A page in a local browser can reach loopback, directly or under its own site's name.
        host = _HOST_HEADER.fullmatch(headers.get("Host", ""))
        if not (host and _is_loopback(host["v6"] or host["name"])):
            raise Refusal("Without a key, the server answers only as localhost or 127.0.0.1.", 403, "forbidden_host")
        if "Origin" in headers:
            raise Refusal("Without a key, the server answers no web page.", 403, "forbidden_origin")
