"""What a release would come to. It runs the judge on state that is rebuilt from the journal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from lockgroove.audit.recording import Extent, Progress, ProgressMeter, Recording
from lockgroove.audit.scratch import Scratch
from lockgroove.core.judge import judge, releases
from lockgroove.core.judge.state import GrantedRange, State
from lockgroove.core.model.journal import Control, Entry, EventId, Release, SwitchChange, stamp_of
from lockgroove.core.model.releases import Released, ReleaseEnding, Suppressed, Unjudged
from lockgroove.wire.entries import split_entry

_GRANT = "dry-run"


def forecast(
    recording: Recording,
    events: Sequence[Suppressed],
    now: int,
    *,
    is_granted: bool,
    progress: Progress | None = None,
) -> list[ReleaseEnding]:
    """Each partition is read from the oldest root of these events, and not from its start."""
    controls, journal = recording.controls(), recording.extent("journal")
    roots: dict[int, list[int]] = defaultdict(list)
    for _, home, root in (EventId.parse(one.root) for one in events):
        roots[home].append(root)
    starts = {home: max(min(some), journal.starts[home]) for home, some in roots.items()}
    extent = Extent(starts, {home: journal.ends[home] for home in starts})
    wanted = {one.id[1:]: one for one in events}
    meter = ProgressMeter([extent, extent], progress)
    # A control's time is an operator's, so only its place says whether it was in force yet.
    keyless = (one for one in meter.over(recording.read("journal", extent)) if one.key is None)
    later: dict[int, list[Control]] = defaultdict(list)
    for stored in keyless:
        if isinstance(entry := split_entry(stored.value)[0], Control):
            later[stored.place.partition].append(entry)
    held: dict[Suppressed, Entry] = {}
    unknown: set[Suppressed] = set()
    with Scratch() as scratch:
        states = {
            home: scratch.state(home, [one for one in controls if one not in later[home]])
            for home in starts
        }
        for stored in meter.over(recording.read("journal", extent)):
            _, home, offset, _ = stored.place
            scratch.step()
            entry, _ = split_entry(stored.value)
            stamp, event = stamp_of(entry), wanted.get((home, offset))
            if stamp and stamp.cause and stamp.cause.root < starts[home]:
                unknown.update(filter(None, [event]))
                continue
            judge(entry, offset, states[home])
            if event:
                held[event] = entry
        pairs = ((one, held[one]) for one in events if one in held)
        tried = try_releases(states, extent.ends, pairs, now, is_granted=is_granted)
        endings = {one.refused: one for one in tried}
    return [
        endings.get(one.event)
        or ReleaseEnding.of(one, Unjudged.UNFORESEEN if one in unknown else Unjudged.GONE)
        for one in events
    ]


def try_releases(
    states: dict[int, State],
    ends: dict[int, int],
    events: Iterable[tuple[Suppressed, Entry]],
    now: int,
    *,
    is_granted: bool = False,
) -> Iterator[ReleaseEnding]:
    """Resume the events' wirings, and judge their releases as if they followed `ends`."""
    prepared = set()
    for number, (event, entry) in enumerate(events, 1):
        home = event.id.partition
        state, offset = states[home], ends[home] + number
        wiring = state.policy.current_name(event.wiring)
        grant = f"{_GRANT} {wiring}" if is_granted else None
        if (home, wiring) not in prepared:
            prepared.add((home, wiring))
            _prepare(state, wiring, grant, offset, now)
        verdict = judge(Release.of(event.root, event.id, entry, now, grant), offset, state).verdict
        ending = ReleaseEnding.of(event, Released.of(verdict) if verdict else Unjudged.PASSED_OVER)
        yield replace(ending, event=None)


def _prepare(state: State, wiring: str, grant: str | None, offset: int, now: int) -> None:
    number = state.switch(wiring).number + 1
    resumed = SwitchChange(wiring=wiring, number=number, stopped=False, time=now, by="", why="")
    judge(resumed, offset, state)
    if grant:
        latest = max(now, state.header.time)
        releases.keep(state, grant, GrantedRange(wiring, (), 0, latest, latest))
