"""The `loop` commands by which a person changes a loop's state."""

from typing import Annotated

import typer

from lockgroove.cli.loop.options import (
    DEFAULT_FOLDER,
    Folder,
    InKafka,
    Name,
    Wait,
    exiting_if_busy,
    loop_in,
)
from lockgroove.cli.options import DEFAULT_TOPOLOGY, Bootstrap, Json, TopologyFile
from lockgroove.cli.output import counted, say, write_json
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP


def open_work(
    name: Name,
    key: Annotated[str, typer.Argument(metavar="KEY", help="An id or entity.")],
    wait: Wait = "10s",
    folder: Folder = DEFAULT_FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Record open work that began outside the loop, so that nothing conflicting starts."""
    with exiting_if_busy():
        loop_in(name, folder, in_kafka, topology, bootstrap, wait=wait).open(key)
    said = f"{key} is open. Its items wait until it is closed."
    write_json({"loop": name, "key": key, "open": True}) if as_json else say(said)


def close(
    name: Name,
    key: Annotated[
        str, typer.Argument(metavar="KEY", help="The id, the entity, or the key in `loop show`.")
    ],
    wait: Wait = "10s",
    folder: Folder = DEFAULT_FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """End open work, so that the items that waited for it can become due."""
    with exiting_if_busy():
        loop_in(name, folder, in_kafka, topology, bootstrap, wait=wait).close(key)
    write_json({"loop": name, "key": key, "open": False}) if as_json else say(f"{key} is closed.")


def clear_counter(
    name: Name,
    entity: Annotated[
        str, typer.Argument(metavar="ENTITY", help="The entity, or its key in `loop report`.")
    ],
    wait: Wait = "10s",
    folder: Folder = DEFAULT_FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Clear one entity's counter of attempts. Its cooldown is kept."""
    with exiting_if_busy():
        had = loop_in(name, folder, in_kafka, topology, bootstrap, wait=wait).clear_counter(entity)
    said = f"Cleared {counted(had, 'attempt')} of {entity}."
    write_json({"loop": name, "key": entity, "cleared": had}) if as_json else say(said)


def reset(
    name: Name,
    folder: Folder = DEFAULT_FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Clear the cursor and the handled set. Cooldowns, counters and open work are kept."""
    loop = loop_in(name, folder, in_kafka, topology, bootstrap)
    loop.reset()
    status = loop.status()
    kept = f"{counted(status.cooldowns, 'cooldown')} and {counted(status.counters, 'counter')}"
    write_json(status) if as_json else say(f"The next run of {name} is a first run. Kept {kept}.")


def resolve(
    name: Name,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The id, or the key in `loop show`.")],
    acted: Annotated[
        bool | None,
        typer.Option(
            "--done/--retry",
            help=(
                "--done if the action happened; --retry if it did not, to make the item due again."
            ),
        ),
    ] = None,
    folder: Folder = DEFAULT_FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Resolve an action that a crash left in flight, once you know whether it happened."""
    if acted is None:
        raise typer.BadParameter("specify whether the action happened (--done) or not (--retry)")
    loop_in(name, folder, in_kafka, topology, bootstrap).resolve(key, acted=acted)
    said = (
        f"{key} is marked as done."
        if acted
        else f"{key} will be retried when it is next listed or sent."
    )
    write_json({"loop": name, "key": key, "acted": acted}) if as_json else say(said)
