"""The plots that run from the start, on either release."""

from dataclasses import replace
from random import Random

from chaos.plots.plot import DEPTH_BUDGET, EVENTS_BUDGET, PAGE, SLEEPS, Delivered, Plot, Raw


class Spiral(Plot):
    """New data on each lap. Its last lap is a pair of twins, which are not a loop."""

    root_type = "draft"

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._laps = random.randint(2, DEPTH_BUDGET)
        self.planted, self.size = f"spiral {self._laps}", self._laps + 2

    def answers(self, cause: Delivered) -> list[Raw]:
        lap = cause.depth + 1
        copies = 0 if lap > self._laps else 2 if lap == self._laps else 1
        laps = [self._child(cause, "draft", self._data(lap), copy) for copy in range(copies)]
        for one in laps:
            one.headers |= {"ce_spenttokens": str(self.number % 97), "ce_spentcost": "0.013"}
        return laps


class Loop(Plot):
    """Some honest laps, and then a cycle. Its JSON is spelled another way on each lap."""

    root_type, planted = "contact", "loop"

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._lead, self._period = random.randint(0, 4), random.randint(1, 4)
        self.size = self._lead + self._period + 1

    def answers(self, cause: Delivered) -> list[Raw]:
        depth, lead = cause.depth + 1, self._lead
        members = list(self._data(min(depth, lead + (depth - lead) % self._period)).items())
        turn = depth % len(members)
        return [self._child(cause, "contact", dict(members[turn:] + members[:turn]))]


class Spender(Plot):
    """It goes on until a budget stops it. Some of its spending is in notes, with no verdict."""

    root_type, planted = "essay", "spender"
    _WAYS = (  # tokens and cost on each lap, and the lap that is refused
        ("0", "0", DEPTH_BUDGET + 1),
        ("1250", "0", 5),
        ("10", "0.3", 4),
    )

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._tokens, self._cost, refused = random.choice(self._WAYS)
        self.size = refused + 1

    def answers(self, cause: Delivered) -> list[Raw]:
        lap = self._child(cause, self.root_type, self._data(cause.depth + 1))
        report = {"ce_spenttokens": self._tokens, "ce_spentcost": self._cost}
        if cause.depth != 1:
            lap.headers |= report
            return [lap]
        note = self._child(cause, "lockgroove.call", {}, "call")
        return [Raw(note.wiring, note.value, note.headers | report, awaited=0), lap]


class Plan(Spender):
    """Its refusal gets a grant."""

    root_type = "plan.drafted"


class Crowd(Plot):
    """More siblings than the lineage has events for, and a page among the last of them."""

    root_type, planted, size = "export", "spender", EVENTS_BUDGET + 5

    def answers(self, cause: Delivered) -> list[Raw]:
        types = [] if cause.depth else ["row"] * (self.size - 3) + [PAGE, "row"]
        return [self._child(cause, type, {}, name) for name, type in enumerate(types)]


class PageLoop(Plot):
    """The page comes round and is delivered again. What it causes the second time is cut."""

    root_type, planted, size = PAGE, "loop", 4

    def answers(self, cause: Delivered) -> list[Raw]:
        return [self._child(cause, "page.seen" if cause.type == PAGE else PAGE, self._data(0))]


class Unreadable(Plot):
    """Bad JSON, no type, no token or a forged one. Some are pages, and so are delivered."""

    planted = "unreadable"

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._flaw = random.choice(["json", "type", "no token", "forged token"])
        self._type = random.choice([PAGE, "note.made", "note.made"])

    def opening(self) -> list[Raw]:
        record = self._root(self._data(0))
        record.headers["ce_type"] = self._type
        if self._flaw == "json":
            record.value = record.value[:-9]
        elif self._flaw == "type":
            record.headers, self.resends = {"planted": self.planted}, False  # It has no id either.
        else:
            record.wiring = "editor"
        if self._flaw == "forged token":
            record.headers["ce_lineagetoken"] = f"AQ{self.number:058}"
        return [record]


class Task(Plot):
    """A spiral that the Python runtime turns."""

    root_type, planted, size = "task.open", "spiral 3", 4


class Echo(Plot):
    """A ticket that is pushed to a help desk comes back with no token, and is a loop."""

    root_type, root_wiring, planted, size = "ticket.changed", "helpdesk", "loop", 3

    def answers(self, cause: Delivered) -> list[Raw]:
        if cause.type != "ticket.pushed":
            return []
        return [self._from_outside(cause.event, "helpdesk", "ticket.changed", self._data(0))]


class Job(Plot):
    """A webhook with no token names the id of a job that a handler started."""

    root_type, planted, size = "job.requested", "spiral 2", 4

    def answers(self, cause: Delivered) -> list[Raw]:
        if cause.type == "job.requested":
            self._request = cause.event
        if cause.type == "job.started":
            job = {"job": f"job-{self.number}"}
            return [self._from_outside(self._request, "renderer", "job.finished", job)]
        return [self._child(cause, "job.filed", {})] if cause.type == "job.finished" else []


class Flap(Plot):
    """An honest event and a loop, from the wiring whose kill switch is on. Both may be parked."""

    root_type, child_wiring, planted, size = "flap", "flapper", "loop", 3

    def answers(self, cause: Delivered) -> list[Raw]:
        laps = [self._child(cause, "flap", self._data(lap), lap) for lap in (1, 0)]
        return [replace(lap, awaited=0) for lap in laps]


class Chatter(Plot):
    """Roots about one of a few subjects, more than its window has room for."""

    root_type, root_wiring, size = "reading", "sensors", 5

    def opening(self) -> list[Raw]:
        roots = [self._root(self._data(lap), lap) for lap in range(self.size)]
        for root in roots:
            root.headers["ce_subject"] = f"sensor/{self.number % 16}"
        return roots


class Sleeper(Plot):
    """It repeats its root, but only once its path is forgotten, or its token has expired too."""

    root_type, planted = "reminder", "sleeper"

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self.resends = False

    def answers(self, cause: Delivered) -> list[Raw]:
        lap = self._child(cause, self.root_type, self._data(0))
        lifetime = list(SLEEPS)[self.number % len(SLEEPS)]
        return [] if cause.depth else [replace(lap, outlasts=lifetime)]
