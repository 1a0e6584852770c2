"""A deployment's state at a glance, as the JSON that `status --json` prints.

It reads only Kafka, needs no secret, joins no group, and keeps nothing on disk.
"""

import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

from confluent_kafka import KafkaException

from lockgroove.audit.status.open_items import OpenAlarms, OpenAttempts
from lockgroove.audit.status.problems import OK, LagLimits, find_problems
from lockgroove.audit.status.verdicts import RecentVerdicts
from lockgroove.audit.trips import how_trip_ended
from lockgroove.core.alarms.deliveries import STALLED, UNDELIVERABLE
from lockgroove.core.alarms.inputs import describe, fix_for
from lockgroove.core.alarms.messages import resume_command
from lockgroove.core.model.durations import MINUTE, SECOND, format_time
from lockgroove.core.model.enums import AlarmKind, Ruling
from lockgroove.core.model.inputs import PAUSES, WHOLE_TOPIC, InputRecord
from lockgroove.core.policy.versions import NEWEST
from lockgroove.kafka.control import Controls
from lockgroove.kafka.groups import GroupMember, handler_groups, members_of
from lockgroove.kafka.inputs import Inputs
from lockgroove.kafka.lag import StageLag, measure_handler_lag, measure_lag, stage_topics
from lockgroove.kafka.messages import wall_clock
from lockgroove.kafka.outbox import waiting_in_outbox
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.topics import plan
from lockgroove.storage.memory import MemoryStore
from lockgroove.text.times import parse_time
from lockgroove.wire.records import Partition

_FEW_OFFSETS = 10
_HOLD_UPS = (UNDELIVERABLE, STALLED)
_NOT_REPEATED = 3 * MINUTE
"""While events are held up in the outbox, a worker says so every minute."""


class StatusMonitor:
    """Keep one to ask again and again, as it reads only what is new. Not for sharing by threads."""

    def __init__(self, controls: Controls, limits: LagLimits | None = None) -> None:
        """`controls` stays the caller's to close."""
        cluster, names = controls.cluster, controls.names
        self._controls, self._limits = controls, limits or LagLimits()
        self._reader = Reader(cluster, names.readers, seeks=True, fetch_bytes=1 << 20)
        self._inputs = Inputs(cluster, names)
        self._verdicts = RecentVerdicts(controls, self._reader)
        self._alarms = OpenAlarms(cluster, self._reader, names.alarms)
        self._attempts = OpenAttempts(cluster, self._reader, names.recovery)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()
        self._inputs.close()

    def status(self, *, exact: bool = False) -> dict[str, Any]:
        """Raises `UnreachableError` if Kafka does not answer."""
        try:
            found = self._gather(exact)
        except KafkaException:
            self._controls.cluster.metadata()  # It tells an outage from a refusal.
            raise
        problems = find_problems(found, self._limits)
        health = problems[0].level if problems else OK
        return {"health": health, "problems": [one._asdict() for one in problems], **found}

    def _gather(self, exact: bool) -> dict[str, Any]:
        controls = self._controls
        topics = controls.cluster.metadata().topics
        controls.sync()
        self._inputs.sync()
        policy, now = controls.policy, wall_clock()
        partitions, unavailable = self._partitions(topics)
        paused, stopped = self._inputs.paused(policy.topology), list(self._stopped())
        whole = {one.topic for one in paused if one.partition == WHOLE_TOPIC}
        unreadable = {one.at for one in paused} | {at for at in partitions if at[0] in whole}
        # The in-process cluster drops the offsets that a transaction commits.
        measured = [] if controls.cluster.is_mock else partitions
        lags = measure_lag(controls, self._reader, measured, unreadable)
        workers, members = self._members()
        behind = measure_handler_lag(controls, self._reader, partitions, list(members))
        handlers = [self._handler(one, members[one.stage], now) for one in behind]
        losses = self._losses(lags, behind, unreadable)
        alarms = self._alarms.at(now, partitions)
        ended = self._ended_hold_ups(alarms, now, has_workers=workers != [])
        ended |= {one["id"] for one in alarms if self._is_over(one, paused)}
        return {
            "deployment": controls.names.prefix,
            "time": format_time(now),
            "version": policy.version.number,
            "newest_version": NEWEST.number,
            "policy": controls.latest.number,
            "partitions": policy.topology.partitions,
            "unavailable": unavailable,
            "workers": workers,
            "handlers": None if workers is None else handlers,
            "lag": _lag_json(lags, now),
            "lost": [one for one in losses if not (workers and _may_be_markers(one))],
            "paused": list(map(self._paused, paused)),
            "stopped": stopped,
            "alarms": [self._as_it_stands(one, one["id"] in ended) for one in alarms],
            "attempts": self._attempts.since(now - policy.topology.token_lifetime, partitions),
            "last_hour": self._verdicts.count(partitions, now, exact=exact),
        }

    def _partitions(self, topics: Mapping[str, Any]) -> tuple[list[Partition], list[str]]:
        """The partitions that can be asked, and the topics that are missing or lack a leader."""
        names, topology = self._controls.names, self._controls.policy.topology
        needed = {names.alarms, names.recovery, *topology.inputs()}
        needed |= {one.name for one in plan(topology) if one.holds_state}
        needed |= {*map(names.of, Ruling), *topology.destinations()}
        optional = {topic for some in stage_topics(self._controls).values() for topic in some}
        optional.add(names.receipts)
        leaders = {
            (topic, number): one.leader
            for topic in (needed | optional) & topics.keys()
            for number, one in topics[topic].partitions.items()
        }
        leaderless = {topic for (topic, _), leader in leaders.items() if leader < 0}
        missing = needed - topics.keys()
        return sorted(at for at in leaders if leaders[at] >= 0), sorted(leaderless | missing)

    def _members(self) -> tuple[list[dict[str, Any]] | None, dict[str, list[GroupMember]]]:
        """The workers, if Kafka can say, and the processes of each handler that has ever run."""
        cluster, names = self._controls.cluster, self._controls.names
        if cluster.is_mock:
            return None, {}
        groups = handler_groups(self._controls)
        members = members_of(cluster, [names.judge, *groups.values()])
        handlers = {wiring: members[group] for wiring, group in groups.items() if group in members}
        return [one._asdict() for one in members.get(names.judge, ())], handlers

    def _handler(self, lag: StageLag, members: list[GroupMember], now: int) -> dict[str, Any]:
        return {
            "wiring": lag.stage,
            "owner": self._controls.policy.wiring(lag.stage).owner,
            "processes": len(members),
            "behind": lag.records,
            "estimated": not lag.is_exact,
            "wait_seconds": _seconds_since(lag.oldest, now),
        }

    def _losses(
        self, stages: list[StageLag], handlers: list[StageLag], paused: Collection[Partition]
    ) -> Iterator[dict[str, Any]]:
        """A raw partition that a worker has paused for its loss is listed as paused instead."""
        names, groups = self._controls.names, handler_groups(self._controls)
        readers = [(one, None, names.of(one.stage)) for one in stages if one.lost]
        for lag, wiring, group in (*readers, *((h, h.stage, groups[h.stage]) for h in handlers)):
            for (topic, number), offsets in lag.lost.items():
                if (topic, number) in paused:
                    continue
                reset = ["kafka-consumer-groups.sh", "--bootstrap-server"]
                reset += [self._controls.cluster.bootstrap, "--group", group]
                reset += ["--topic", f"{topic}:{number}", "--reset-offsets", "--to-earliest"]
                is_raw = group == names.stamp  # The next worker pauses it, and asks what to do.
                yield {
                    "topic": topic,
                    "partition": number,
                    "first_offset": offsets[0],
                    "last_offset": offsets[-1],
                    "group": group,
                    "handler": wiring,
                    "command": "lockgroove doctor" if is_raw else shlex.join([*reset, "--execute"]),
                }

    def _paused(self, state: InputRecord) -> dict[str, Any]:
        assert state.trouble, "a paused partition has its trouble"
        policy = self._controls.policy
        wiring = policy.topology.inputs().get(state.topic, "")
        accept = f"lockgroove input accept-loss {state.topic} {state.partition} --reason TEXT"
        return {
            "topic": state.topic,
            "partition": state.partition,
            "place": state.place,
            "trouble": str(state.trouble),
            "wiring": wiring,
            "owner": policy.wiring(wiring).owner,
            "since": format_time(state.time),
            "summary": describe(state, state.trouble),
            "fix": fix_for(state, state.trouble),
            "command": accept if state.trouble.is_a_loss else "lockgroove input list",
        }

    def _stopped(self) -> Iterator[dict[str, Any]]:
        """The latest first."""
        controls = self._controls
        wirings = controls.policy.topology.wirings
        changes = (controls.switches[name] for name in wirings if controls.is_stopped(name))
        for change in sorted(changes, key=lambda one: (not one.tripped, -one.time)):
            yield {
                "wiring": change.wiring,
                "owner": wirings[change.wiring].owner,
                "state": change.state,
                "since": format_time(change.time),
                "by": change.by,
                "reason": change.why,
                "command": resume_command(change.wiring),
            }

    def _is_over(self, alarm: dict[str, Any], paused: Collection[InputRecord]) -> bool:
        """Whether it is about a trip or a pause that is over."""
        if alarm["kind"] != AlarmKind.TRIP:
            is_over = all(one.trouble != alarm["reason"] for one in paused)
            return alarm["reason"] in PAUSES and is_over
        policy, changes = self._controls.policy, self._controls.switch_history
        tripped_at = parse_time(alarm["last_time"])
        return how_trip_ended(alarm["wiring"], tripped_at, policy, changes) is not None

    def _ended_hold_ups(
        self, alarms: list[dict[str, Any]], now: int, *, has_workers: bool
    ) -> set[str]:
        """The ids of the alarms about events in the outbox that no longer wait there."""
        controls, policy = self._controls, self._controls.policy
        if not (alarms := [one for one in alarms if one["reason"] in _HOLD_UPS]):
            return set()
        waiting = waiting_in_outbox(controls.cluster, self._reader, controls.names, MemoryStore)

        def has_ended(alarm: dict[str, Any]) -> bool:
            if waiting is None:
                return has_workers and now - parse_time(alarm["last_time"]) > _NOT_REPEATED
            name = policy.current_name(alarm["wiring"])
            if name not in policy.topology.wirings:
                return not waiting
            if alarm["reason"] == STALLED:
                return not waiting.keys() & policy.topology.raw_topics(name)
            # An earlier policy may have named the topic that they wait for.
            others = policy.topology.destinations().keys() - {policy.wiring(name).deliver_to}
            return not waiting.keys() - others - policy.topology.inputs().keys()

        return {one["id"] for one in alarms if has_ended(one)}

    def _as_it_stands(self, alarm: dict[str, Any], has_ended: bool) -> dict[str, Any]:
        command = "" if has_ended else alarm["command"]
        if command and alarm["kind"] == AlarmKind.TRIP:
            command = resume_command(self._controls.policy.current_name(alarm["wiring"]))
        return alarm | {"ended": has_ended, "command": command}


def _may_be_markers(loss: Mapping[str, Any]) -> bool:
    """A running worker is slow to commit its way past transaction markers.

    If there were records among them, it stops or pauses the partition, and that shows.
    """
    return not loss["handler"] and loss["last_offset"] - loss["first_offset"] < _FEW_OFFSETS


def _seconds_since(time: int | None, now: int) -> int | None:
    return None if time is None else max(now - time, 0) // SECOND


def _lag_json(lags: list[StageLag], now: int) -> dict[str, Any]:
    def figures(some: list[StageLag]) -> dict[str, Any]:
        oldest = min((one.oldest for one in some if one.oldest), default=None)
        return {
            "records": sum(one.records for one in some),
            "estimated": not all(one.is_exact for one in some),
            "wait_seconds": _seconds_since(oldest, now),
        }

    stages = [{"stage": one.stage, **figures([one]), "topics": one.by_topic} for one in lags]
    return figures(lags) | {"stages": stages}
