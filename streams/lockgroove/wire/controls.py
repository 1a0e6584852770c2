"""Controls: what concerns every partition, such as the policy and the kill switches.

A control goes to every journal partition and to the control topic in one transaction. The judge
obeys the journal; everything else follows the control topic, which is small and kept forever.
"""

import json
from collections.abc import Mapping

from msgspec.structs import replace

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import Control, EventId, PolicyChange, Release, SwitchChange
from lockgroove.core.model.names import Names
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.documents import compile_handler_policy, compile_policy, policy_document
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import Version
from lockgroove.wire.entries import (
    decode_entry,
    encode_control,
    encode_entry,
    splice_entry,
    split_entry,
)
from lockgroove.wire.envelopes import KEYS, KeyRecord
from lockgroove.wire.framing import framed, unframed
from lockgroove.wire.records import Output, RawRecord

_DOCUMENT_LIMIT = 256 * 1024


class ControlLog:
    """The control topic as far as it has been read, and the records that would change it."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.policies: list[PolicyChange] = []
        self.switches: dict[str, SwitchChange] = {}
        self.switch_history: list[SwitchChange] = []
        self.keys: dict[bytes, KeyRecord] = {}

    def take(self, value: bytes | None) -> None:
        """The next value of the control topic."""
        if KEYS.family.wrote(value):
            key = KEYS.decode(value)
            self.keys[key.id] = key
            return
        match decode_entry(value)[0]:
            case PolicyChange() as change:
                self.policies.append(change)
            case SwitchChange() as switch:
                known = self.switches.get(switch.wiring)
                if known is None or switch.number > known.number:
                    self.switches[switch.wiring] = switch
                    self.switch_history.append(switch)

    @property
    def latest(self) -> PolicyChange:
        return self.policies[-1]

    @property
    def policy(self) -> Policy:
        return compile_policy(self.latest.document)

    def handler_policy(self, wiring: str | None) -> Policy:
        """Unlike `policy`, it passes over the keys of a newer release that concern only others."""
        return compile_handler_policy(self.latest.document, wiring)

    def readopted_topics(self) -> set[str]:
        """Existing topics that one policy gave up, and a later one adopted again."""
        held: set[str] = set()
        given_up: set[str] = set()
        for change in self.policies:
            wirings = json.loads(change.document)["wirings"]  # Compiling them all would be slow.
            adopted = {one["topic"] for one in wirings.values() if one.get("topic")}
            given_up |= held - adopted
            held = adopted
        return held & given_up

    def is_stopped(self, wiring: str) -> bool:
        return wiring in self.switches and self.switches[wiring].stopped

    def framed(self, outputs: list[Output]) -> list[Output]:
        return framed(outputs, self.latest.schema_ids)

    def broadcast(self, control: Control) -> list[Output]:
        """A policy is written in the formats of its own version."""
        if isinstance(control, PolicyChange):
            key, in_force = f"policy/{control.number}", control
        else:
            key, in_force = f"switch/{control.wiring}/{control.number}", self.latest
        names, policy = self.names, compile_policy(in_force.document)
        value = encode_entry(control, None, policy.version)
        partitions = range(policy.topology.partitions)
        outputs = [Output(names.journal, value, partition=one) for one in partitions]
        outputs.append(
            Output(names.control, encode_control(control, policy.version), key.encode(), 0)
        )
        return framed(outputs, in_force.schema_ids)

    def change_policy(
        self,
        topology: Topology,
        version: Version,
        *,
        deployment: str,
        time: int,
        by: str,
        why: str,
        schema_ids: Mapping[str, int],
    ) -> list[Output]:
        document = policy_document(topology, version)
        if len(document.encode()) > _DOCUMENT_LIMIT:
            limit = _DOCUMENT_LIMIT // 1024
            raise LockgrooveError(f"the policy is larger than {limit} KiB as JSON")
        change = PolicyChange(
            deployment=deployment,
            number=self.latest.number + 1 if self.policies else 1,
            document=document,
            time=time,
            by=by,
            why=why,
            schema_ids=dict(schema_ids),
        )
        return self._carried_switches(topology) + self.broadcast(change)

    def change_switch(
        self, wiring: str, *, stopped: bool, time: int, by: str, why: str
    ) -> list[Output]:
        """A person's change. A trip is numbered by the watch."""
        number = SwitchChange.number_after(self.switches.get(wiring))
        return self.broadcast(
            SwitchChange(wiring=wiring, number=number, stopped=stopped, time=time, by=by, why=why)
        )

    def release(self, parked: RawRecord, root: str, time: int, grant: str | None = None) -> Output:
        """The record that has a suppressed event judged again. `parked` is its journal record."""
        value, headers = unframed(parked.value, parked.headers)
        entry, record = split_entry(value)
        event = EventId(self.latest.deployment, parked.partition, parked.offset)
        release = Release.of(root, event, entry, time, grant)
        value = splice_entry(release, record, self.policy.version)
        return self.framed([Output(parked.topic, value, parked.key, parked.partition, headers)])[0]

    def _carried_switches(self, topology: Topology) -> list[Output]:
        """A renamed wiring's switch goes ahead of its new name, so that nothing slips through."""
        outputs = []
        for old, new in topology.renames().items() if self.policies else ():
            switch, stale = self.switches.get(old), self.switches.get(new)
            if old not in self.policy.topology.wirings or not (
                self.is_stopped(old) or self.is_stopped(new)
            ):
                continue
            switch = switch or SwitchChange(
                wiring=old, number=0, stopped=False, time=self.latest.time, by="", why=""
            )
            number = SwitchChange.number_after(stale) + switch.tripped
            why = f"{switch.why} (as {old})".lstrip()
            outputs += self.broadcast(replace(switch, wiring=new, number=number, why=why))
        return outputs
