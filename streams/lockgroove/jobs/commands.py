"""A loop whose items are lines of a file, and whose action is a command."""

import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.jobs.run import Run
from lockgroove.text.jsonlines import LineError, read_objects
from lockgroove.text.times import parse_time


class Item(NamedTuple):
    id: str
    time: str | None
    entity: str | None
    json: str


def parse_items(text: str, name: str) -> list[Item]:
    """All of them, so that a bad line stops the run before anything is done."""
    items = []
    for found in read_objects(text, name):
        try:
            id, time = (found.text("id") or "").strip(), found.text("time")
            if not id:
                raise ValueError("`id` is missing; every item needs an `id` and a `time`")
            if time:
                parse_time(time.strip())
            items.append(Item(id, time, found.text("entity"), found.one_line()))
        except ValueError as error:
            raise LineError(name, found.line, str(error)) from None
    return items


def require_program(command: Sequence[str]) -> None:
    if shutil.which(command[0]) is None:
        raise LockgrooveError(
            f"{command[0]}: no such program. The command is run without a shell, so pass the "
            "program and each argument separately"
        )


def act_on(
    run: Run,
    item: Item,
    command: Sequence[str],
    timeout: float | None,
    stdout: int | None,
    open_status: int | None = None,
) -> str | None:
    """Run the command for the run's current item. Returns what went wrong, if anything did."""
    try:
        status = subprocess.run(
            command, input=f"{item.json}\n".encode(), stdout=stdout, timeout=timeout, check=False
        ).returncode
    except subprocess.TimeoutExpired:
        run.abandon()
        return "the command timed out, and may have acted; it stays in flight"
    except OSError as error:
        run.skip()
        raise LockgrooveError(f"{command[0]}: {error.strerror}") from None
    if status < 0:
        run.abandon()
        return f"the command was killed by signal {-status}, and may have acted; it stays in flight"
    if status == open_status:
        run.open()
    elif status:
        run.fail()
        return f"the command exited with {status}"
    return None
