"""Fetches the pinned jars of Apache Kafka into the user's cache."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

import requests
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.process.user_cache import user_cache

KAFKA_VERSION = "4.1.2"


class Jar(NamedTuple):
    digest: str
    size: int
    path: str


def pinned_jars(listing: Traversable | None = None) -> list[Jar]:
    """The broker's, unless another listing is given."""
    lines = (listing or files(__package__) / "jars.txt").read_text("utf-8").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return [Jar(digest, int(size), path) for digest, size, path in rows]


def cache_folder() -> Path:
    return user_cache() / f"kafka-{KAFKA_VERSION}"


def fetch_jars(jars: list[Jar] | None = None) -> list[Path]:
    """The jars' files. Those that are missing or damaged are downloaded, with a progress bar."""
    folder = cache_folder()
    wanted = {jar: folder / Path(jar.path).name for jar in jars or pinned_jars()}
    missing = [jar for jar, file in wanted.items() if not _is_intact(jar, file)]
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        repository = _repository()
        columns = TextColumn(f"Fetching Kafka {KAFKA_VERSION}"), BarColumn(), DownloadColumn()
        with Progress(*columns, console=Console(stderr=True)) as bar, ThreadPoolExecutor(6) as pool:
            task = bar.add_task("", total=sum(jar.size for jar in missing))

            def download(jar: Jar) -> None:
                _download(repository, jar, wanted[jar], lambda size: bar.advance(task, size))

            list(pool.map(download, missing))
    return list(wanted.values())


def _repository() -> str:
    from jgo.constants import MAVEN_CENTRAL_URL  # slow to import, and needed once

    return str(os.environ.get("LOCKGROOVE_MAVEN_REPOSITORY") or MAVEN_CENTRAL_URL).rstrip("/")


def _is_intact(jar: Jar, file: Path) -> bool:
    return file.is_file() and sha256(file.read_bytes()).hexdigest() == jar.digest


def _download(repository: str, jar: Jar, file: Path, advance: Callable[[int], None]) -> None:
    partial = file.with_suffix(f".{os.getpid()}.part")
    try:
        with requests.Session() as session, partial.open("wb") as output:
            session.mount(repository, requests.adapters.HTTPAdapter(max_retries=3))
            response = session.get(f"{repository}/{jar.path}", stream=True, timeout=60)
            response.raise_for_status()
            for chunk in response.iter_content(1 << 16):
                advance(output.write(chunk))
        if not _is_intact(jar, partial):
            raise LockgrooveError(
                f"{file.name} does not match its pinned SHA-256, so the download was discarded"
            )
        partial.replace(file)
    except OSError as error:
        raise LockgrooveError(
            f"cannot download {file.name}: {error}. To use a mirror of Maven Central, "
            "set LOCKGROOVE_MAVEN_REPOSITORY"
        ) from None
    finally:
        partial.unlink(missing_ok=True)
