"""A deployment's state at a glance, as the JSON that `status --json` prints.

It reads only Kafka, needs no secret, joins no group, and keeps nothing on disk.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

from confluent_kafka import KafkaException

from lockgroove.audit.status.open_items import OpenAlarms, OpenAttempts
from lockgroove.audit.status.problems import OK, LagLimits, find_problems
from lockgroove.audit.status.verdicts import RecentVerdicts
from lockgroove.core.alarms.inputs import describe, fix_for
from lockgroove.core.model.durations import SECOND, format_time
from lockgroove.core.model.enums import AlarmKind, Ruling
from lockgroove.core.model.inputs import WHOLE_TOPIC, InputRecord, Trouble
from lockgroove.core.policy.versions import NEWEST
from lockgroove.kafka.control import Controls
from lockgroove.kafka.groups import handler_groups, members_of
from lockgroove.kafka.inputs import Inputs
from lockgroove.kafka.lag import StageLag, measure_handler_lag, measure_lag, stage_topics
from lockgroove.kafka.messages import wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.topics import plan
from lockgroove.wire.records import Partition

_PAUSES = {str(one) for one in Trouble if one is not Trouble.TOPIC_RECREATED}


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
        alarms = self._alarms.at(now, partitions)
        return {
            "deployment": controls.names.prefix,
            "time": format_time(now),
            "version": policy.version.number,
            "newest_version": NEWEST.number,
            "policy": controls.latest.number,
            "partitions": policy.topology.partitions,
            "unavailable": unavailable,
            **self._processes(partitions),
            "lag": _lag_json(lags, now),
            "paused": list(map(self._paused, paused)),
            "stopped": stopped,
            "alarms": [self._as_it_stands(one, paused) for one in alarms],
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

    def _processes(self, partitions: Collection[Partition]) -> dict[str, Any]:
        """None where Kafka cannot say. A handler is known once it has joined its group."""
        controls = self._controls
        cluster, names, wirings = controls.cluster, controls.names, controls.policy.topology.wirings
        if cluster.is_mock:
            return {"workers": None, "handlers": None}
        groups = handler_groups(controls)
        members = members_of(cluster, [names.judge, *groups.values()])
        known = [wiring for wiring, group in groups.items() if group in members]
        return {
            "workers": [one._asdict() for one in members.get(names.judge, ())],
            "handlers": [
                {
                    "wiring": lag.stage,
                    "owner": wirings[lag.stage].owner,
                    "processes": len(members[groups[lag.stage]]),
                    "behind": lag.records,
                    "estimated": not lag.is_exact,
                }
                for lag in measure_handler_lag(controls, self._reader, partitions, known)
            ],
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
                "state": "tripped" if change.tripped else "stopped",
                "since": format_time(change.time),
                "by": change.by,
                "reason": change.why,
                "command": f"lockgroove wiring resume {change.wiring} --release",
            }

    def _as_it_stands(
        self, alarm: dict[str, Any], paused: Collection[InputRecord]
    ) -> dict[str, Any]:
        """With `ended`, if it is about a trip or a pause that is over."""
        if alarm["kind"] != AlarmKind.TRIP:
            is_over = all(one.trouble != alarm["reason"] for one in paused)
            return alarm | {"ended": alarm["reason"] in _PAUSES and is_over}
        policy = self._controls.policy
        wiring = policy.current_name(alarm["wiring"])
        switch = self._controls.switches.get(wiring) if wiring in policy.topology.wirings else None
        command = f"lockgroove wiring resume {wiring} --release"
        return alarm | {"ended": not (switch and switch.tripped), "command": command}


def _lag_json(lags: list[StageLag], now: int) -> dict[str, Any]:
    def figures(some: list[StageLag]) -> dict[str, Any]:
        oldest = min((one.oldest for one in some if one.oldest), default=None)
        return {
            "records": sum(one.records for one in some),
            "estimated": not all(one.is_exact for one in some),
            "wait_seconds": None if oldest is None else max(now - oldest, 0) // SECOND,
        }

    stages = [{"stage": one.stage, **figures([one]), "topics": one.by_topic} for one in lags]
    return figures(lags) | {"stages": stages}
