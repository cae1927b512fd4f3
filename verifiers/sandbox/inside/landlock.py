"""Which files a job may touch."""

# ruff: noqa: PTH112, PTH119, PTH120, PTH208

import os
import site
import struct
import sys
from collections.abc import Iterable

from .kernel import syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}

_LIBRARIES = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"]
_DATA = ["/dev/zero", "/dev/random", "/dev/urandom", "/etc/localtime", "/usr/share/zoneinfo"]
# Not all of /usr: containers keep projects in /usr/src.
_SYSTEM_PROGRAMS = [
    "/bin",
    "/etc/alternatives",
    "/etc/ssl/openssl.cnf",
    os.path.dirname(sys.executable),
    *(f"{root}/{name}" for root in ("/usr", "/usr/local") for name in ("bin", "include", "libexec", "share")),
]


def version() -> int:
    """0 where the kernel has no Landlock."""
    try:
        return syscall(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def import_folders() -> list[str]:
    """The part of `sys.path` that is the interpreter's own. An editable install adds the user's project to it."""
    standard = os.path.dirname(os.__file__)
    own = {standard, *site.getsitepackages()}
    return [folder for folder in sys.path if folder in own or os.path.basename(folder) == "lib-dynload"]


def interpreter_files() -> list[str]:
    """Never a whole prefix, which may be the user's project."""
    libraries = f"{sys.base_prefix}/lib"
    names = os.listdir(libraries) if os.path.isdir(libraries) else []
    shared = [f"{libraries}/{name}" for name in names if name.endswith(".so") or ".so." in name]
    return [*import_folders(), *shared, sys.executable, f"{sys.prefix}/pyvenv.cfg", *_LIBRARIES, *_DATA]


def system_programs() -> list[str]:
    names = os.listdir("/etc") if os.path.isdir("/etc") else []
    return [*_SYSTEM_PROGRAMS, *(f"/etc/{name}" for name in names if name.startswith("java"))]


def ruleset(scratch: str, readable: Iterable[str]) -> int:
    everything = (1 << _RIGHTS_BY_VERSION.get(version(), 16)) - 1
    # Where the kernel can, it also keeps signals and abstract sockets inside the job, as seccomp does everywhere.
    attributes = struct.pack("QQQ", everything, 0, 3 if version() >= 6 else 0)
    rules = syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    _allow(rules, scratch, everything & ~_MAKE_DEVICES)
    _allow(rules, os.devnull, everything & (_READ_FILE | _WRITE_FILE | _TRUNCATE))
    for path in filter(os.path.exists, readable):
        _allow(rules, path, _EXECUTE | _READ_FILE | (_READ_FOLDER if os.path.isdir(path) else 0))
    return rules


def enter(rules: int) -> None:
    """Each process that enters is also barred from the memory and descriptors of every other that does."""
    syscall(_RESTRICT_SELF, rules, 0)


def _allow(rules: int, path: str, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)
