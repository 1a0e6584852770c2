"""The run's topology, and the changes that its operator makes to it."""

from pathlib import Path
from typing import Any

import tomlkit

RETENTION, TOKEN_LIFETIME = 240, 480
"""In seconds. Lineages expire during a long run, and no fault holds one up for that long."""

Settings = dict[str, Any]
_HERE = Path(__file__).parent


def first(name: str, approver: str) -> Settings:
    lifetimes = {"retention": f"{RETENTION}s", "token_lifetime": f"{TOKEN_LIFETIME}s"}
    return {"name": name, **lifetimes, **_read("first", name), "approvers": {"lead": approver}}


def upgraded(settings: Settings) -> Settings:
    added = _read("upgrade", settings["name"])
    return settings | added | {"wirings": settings["wirings"] | added["wirings"]}


def with_events(settings: Settings, events: int) -> Settings:
    return settings | {"budget": settings["budget"] | {"events": events}}


def renamed(settings: Settings, former: str, name: str) -> Settings:
    wirings = dict(settings["wirings"])
    wirings[name] = wirings.pop(former) | {"renamed_from": [former]}
    return settings | {"wirings": wirings}


def _read(file: str, name: str) -> Settings:
    return tomlkit.parse((_HERE / f"{file}.toml").read_text().replace("NAME", name)).unwrap()
