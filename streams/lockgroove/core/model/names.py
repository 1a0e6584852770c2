"""The names of a deployment's topics and groups."""

from dataclasses import dataclass

from lockgroove.core.model.enums import Ruling

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"


@dataclass(frozen=True)
class Names:
    prefix: str

    def of(self, suffix: str) -> str:
        return f"{self.prefix}.{suffix}"

    @property
    def journal(self) -> str:
        return self.of("journal")

    @property
    def alarms(self) -> str:
        return self.of("alarms")

    @property
    def recovery(self) -> str:
        return self.of("recovery")

    @property
    def permits(self) -> str:
        """The judge's answers to requests for reservations."""
        return self.of("permits")

    @property
    def halts(self) -> str:
        """Which lineages and accounts must start no call, and which lineages have stopped."""
        return self.of("halts")

    @property
    def releases(self) -> str:
        """How each released event ended, which would otherwise take a search of every verdict."""
        return self.of("releases")

    @property
    def grants(self) -> str:
        """Where operators submit and revoke grants, and cancel. The stamp reads it."""
        return self.of("grants")

    @property
    def control(self) -> str:
        """Policies, switches and keys, for whatever does not read the journal."""
        return self.of("control")

    @property
    def joins(self) -> str:
        """On the way to the journal, for records whose cause is still to be found."""
        return self.of("joins")

    @property
    def outbox(self) -> str:
        """Delivered events that must wait: for those sent before them, or for their topic."""
        return self.of("outbox")

    @property
    def receipts(self) -> str:
        """The verdicts of the events that went to a `deliver_to` topic, for the audit."""
        return self.of("receipts")

    @property
    def signals(self) -> str:
        return self.of("signals")

    @property
    def positions(self) -> str:
        return self.of("positions")

    @property
    def inputs(self) -> str:
        """Each raw partition's topic id, whether it is paused, and the losses accepted."""
        return self.of("inputs")

    @property
    def stamp(self) -> str:
        return self.of("stamp")

    @property
    def judge(self) -> str:
        return self.of("judge")

    @property
    def readers(self) -> str:
        """The group of clients that read by offset. They never join it, and never commit."""
        return self.of("reader")

    @property
    def loop_keys(self) -> str:
        return self.of("loop-keys")

    @property
    def loop_log(self) -> str:
        return self.of("loop-log")

    def loop(self, name: str) -> str:
        return self.of(f"loop.{name}")

    def changelog(self, table: str) -> str:
        return self.of(f"{table}-changelog")

    def handler_group(self, wiring: str) -> str:
        return self.of(f"handler.{wiring}")

    def hook_group(self, wiring: str) -> str:
        return self.of(f"exhausted.{wiring}")

    def own_topics(self) -> set[str]:
        """Every topic that no wiring may name as its input."""
        return {
            *(self.grants, self.inputs, self.joins, self.releases, self.loop_keys, self.loop_log),
            *(self.outbox, self.receipts, self.permits, self.halts, *map(self.of, Ruling)),
            *map(self.changelog, ("join", "judge", "deliver", "watch")),
            *(self.journal, self.alarms, self.recovery, self.control, self.signals, self.positions),
        }
