"""The limit on open files. Each partition of a table is a RocksDB, which keeps several open."""

import resource
from contextlib import suppress

_PLENTY = 1 << 16
_MACOS_MOST = 10_240


def raise_open_file_limit() -> None:
    """A process starts with a soft limit, often 1,024 or 256, that it may raise by itself."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_PLENTY, _MACOS_MOST):
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return
