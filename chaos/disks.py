"""A worker's disk, and what can go wrong with it."""

import errno
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Self

from chaos.processes import Service

_ROOMY = 4 << 30  # A tmpfs takes memory only for what is in it.
_SLACK = 1 << 20
_LARGEST_FILE = 1024  # smaller than any table or options file


class Disk:
    """A tmpfs of its own where mounting works. Elsewhere, RLIMIT_FSIZE stands for a full disk."""

    def __init__(self, folder: Path, *, try_mounting: bool) -> None:
        self.folder = folder
        self._try_mounting = try_mounting and shutil.which("mount") is not None
        self.is_mounted = False

    def __enter__(self) -> Self:
        self.folder.mkdir()
        self.is_mounted = self._try_mounting and self._mount(f"size={_ROOMY}")
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    @contextmanager
    def full(self, worker: Service) -> Iterator[None]:
        if not self.is_mounted:
            worker.limit_files(_LARGEST_FILE)
            yield
            worker.limit_files()
            return
        # A tmpfs will not shrink below its contents, which grow while we look.
        used = shutil.disk_usage(self.folder).used
        if not any(self._mount(f"remount,size={used + (_SLACK << n)}") for n in range(8)):
            raise OSError(f"cannot shrink {self.folder}")
        self._add_ballast()
        yield
        (self.folder / "ballast").unlink()
        self._mount(f"remount,size={_ROOMY}")

    def wipe(self) -> None:
        for deployment in self.folder.iterdir():
            shutil.rmtree(deployment)

    def damage(self, pattern: str, random: Random, *, truncate: bool) -> int:
        """Spoil the state files that match, in every partition. Returns how many there were."""
        files = [one for one in sorted(self.folder.rglob(pattern)) if one.stat().st_size]
        for file in files:
            size = file.stat().st_size
            with file.open("r+b") as content:
                if truncate:
                    content.truncate(random.randrange(size))
                else:
                    # A table's index is at its end, so it still opens, and a read finds this.
                    content.seek(random.randrange(size // 8 + 1))
                    content.write(random.randbytes(size // 8 + 1))
        return len(files)

    def _add_ballast(self) -> None:
        with (self.folder / "ballast").open("wb", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(4096))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def _mount(self, options: str) -> bool:
        command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", str(self.folder)]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
