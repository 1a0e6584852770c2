"""What the gateway lets its senders hold, and for how long."""

from dataclasses import dataclass, replace

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.process.open_files import allow_open_files

# For Kafka's sockets, and for connections that are accepted but not yet counted or closed.
_SPARE_FILES = 128
_FEWEST_CONNECTIONS = 64


@dataclass(frozen=True)
class Limits:
    header_seconds: float = 10
    body_seconds: float = 10
    idle_seconds: float = 75  # Past a proxy's usual minute, so that the proxy closes first.
    kafka_seconds: float = 8  # Senders give up after about ten.
    connections: int = 1024
    arriving_bytes: int = 64 << 20
    waiting_bytes: int = 32 << 20

    @property
    def waiting_records(self) -> int:
        """Their connections cannot be shed, so they must leave room for others."""
        return self.connections // 2

    def fitted(self, largest_body: int) -> "Limits":
        """For this process, whose soft limit on open files is raised if it needs to be."""
        files = allow_open_files(self.connections + _SPARE_FILES)
        if files < _FEWEST_CONNECTIONS + _SPARE_FILES:
            raise LockgrooveError(
                f"the gateway may open only {files} files, and needs "
                f"{_FEWEST_CONNECTIONS + _SPARE_FILES}; raise the limit with `ulimit -n`"
            )
        return replace(
            self,
            connections=files - _SPARE_FILES,
            arriving_bytes=max(self.arriving_bytes, 2 * largest_body),
        )
