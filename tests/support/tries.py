"""A handler's try as another language's runtime would make it, one record at a time."""

from itertools import count

from tests.support.memory import event

_numbers = count()


class WireTry:
    def __init__(self, memory, cause, wiring="a"):
        self.memory, self.cause, self.wiring = memory, cause, wiring
        self.id = f"{next(_numbers):016}"

    def record(self, type, data=None, spent=None, **attributes):
        return event(type, data, self.cause, tryid=self.id, spenttokens=spent, **attributes)

    def ask(self, tokens, *, starts=True, spent=None, **data):
        request = f"{next(_numbers):016}"
        asked = {"tokens": tokens, "starts": starts} | data
        self.memory.send(self.wiring, self.record("lockgroove.reserve", asked, spent, id=request))
        assert self.memory.permits[-1].request == request
        return self.memory.permits[-1]

    def report(self, spent, **data):
        return self.memory.send(self.wiring, self.record("lockgroove.spend", data, spent))

    def finish(self, spent, type="lockgroove.call", data=None, records=1):
        return self.memory.send(self.wiring, self.record(type, data, spent, tryrecords=records))
