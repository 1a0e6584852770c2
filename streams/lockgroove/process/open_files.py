"""The limit on open files."""

import resource
from contextlib import suppress

_PLENTY = 1 << 16
_MACOS_MOST = 10_240


def allow_open_files(wanted: int) -> int:
    """Returns how many of them the process may open.

    A process starts with a soft limit, often 1,024 or 256, that it may raise by itself.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed


def raise_open_file_limit() -> None:
    """Each partition of a table is a RocksDB, which keeps several files open."""
    for wanted in (_PLENTY, _MACOS_MOST):
        with suppress(ValueError, OSError):
            allow_open_files(wanted)
            return
