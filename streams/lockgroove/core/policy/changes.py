"""What one topology may not do to the wirings of the one before it."""

from collections.abc import Callable, Collection

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology


def require_nothing_stranded(
    current: Topology,
    wanted: Topology,
    *,
    is_stopped: Callable[[str], bool],
    count_parked: Callable[[str], int],
    abandoned: Collection[str] = (),
) -> None:
    """A wiring that is dropped, or renamed without saying so, would leave these behind."""
    renames, successors = wanted.renames(), dict[str, str]()
    for name in current.wirings:
        successor = renames.get(name, name)
        if (
            successor in wanted.wirings
            and (other := successors.setdefault(successor, name)) != name
        ):
            raise LockgrooveError(
                f"wirings.{successor}.renamed_from: {other} and {name} are both wirings now, "
                "and two cannot be merged; drop one of them instead"
            )
    for successor, name in successors.items():
        if successor != name and current.wirings[name].kind != wanted.wirings[successor].kind:
            raise LockgrooveError(
                f"wirings.{successor}.renamed_from: {name} is a {current.wirings[name].kind}, and "
                "this is not; check the name, or change its kind in a step of its own"
            )
        _require_names_kept(current.names_of(name), successor, wanted.names_of(successor))
    for former, name in current.renames().items():
        successor = renames.get(name, name)
        if renames.get(former, former) in wanted.wirings.keys() - {successor}:
            raise LockgrooveError(
                f"{former} is a former name of {name}, whose state still goes by it; "
                "choose another name"
            )
    dropped = current.wirings.keys() - successors.values()
    if kept := set(abandoned) - dropped:
        raise LockgrooveError(f"{min(kept)} cannot be abandoned: it is no wiring that this drops")
    for name in sorted(dropped.difference(abandoned)):
        _require_idle(name, is_stopped(name), count_parked(name))


def _require_names_kept(had: tuple[str, ...], wiring: str, has: tuple[str, ...]) -> None:
    if has[0] == had[0] and set(had) <= set(has):
        return
    names = list(dict.fromkeys((*had, *has)))
    listed = ", ".join(f'"{name}"' for name in (names[:-1] if names[-1] == wiring else names))
    raise LockgrooveError(
        f"wirings.{wiring}.renamed_from: its consumer group and its counters go by its earlier "
        f"names, starting with {had[0]}; write renamed_from = [{listed}]"
    )


def _require_idle(wiring: str, is_stopped: bool, parked: int) -> None:
    states = ["is stopped"] * is_stopped
    states += [f"has {parked:,} parked event{'s' * (parked > 1)}"] * bool(parked)
    if states:
        raise LockgrooveError(
            f"wirings.{wiring}: this drops a wiring that {' and '.join(states)}. If it has a new "
            f'name, give it renamed_from = "{wiring}". Otherwise run `lockgroove wiring resume '
            f"{wiring} --release` first, or give up its events with `apply --abandon {wiring}`"
        )
