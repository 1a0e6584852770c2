"""The plots that wait for the upgrade."""

from random import Random

from chaos import poison
from chaos.plots.plot import Delivered, Plot, Raw


class Mirror(Plot):
    """A spiral and then a loop, on a wiring that keeps the order of lineages with many homes."""

    root_type, child_wiring, planted, size, needs_upgrade = "order", "mirror", "loop", 5, True

    def answers(self, cause: Delivered) -> list[Raw]:
        return [self._child(cause, "order", self._data((cause.depth + 1) % (self.size - 1)))]


class Merge(Plot):
    """One event has two causes, in two lineages. It names the shallower first."""

    root_type, size, needs_upgrade = "offer", 4, True

    def __init__(self, number: int, random: Random) -> None:
        super().__init__(number, random)
        self._causes: list[Delivered] = []

    def opening(self) -> list[Raw]:
        other = self._root(self._data(0), "other")
        other.headers["ce_type"] = "bid"
        return [*super().opening(), other]

    def answers(self, cause: Delivered) -> list[Raw]:
        if cause.type == "offer":
            return [self._child(cause, "quote", {})]
        self._causes.append(cause)
        if len(self._causes) != 2:
            return []
        deal = self._child(cause, "deal", {})
        by_depth = sorted(self._causes, key=lambda one: one.depth)
        deal.headers["ce_lineagetoken"] = ",".join(one.token for one in by_depth)
        return [deal]


class Batch(Plot):
    """One record of four rows, of which the third repeats the root."""

    root_type, child_wiring, planted, size, needs_upgrade = "row", "batcher", "loop", 5, True

    def answers(self, cause: Delivered) -> list[Raw]:
        if cause.depth:
            return []
        batch = self._child(cause, "row", {"rows": [self._data(lap) for lap in (1, 2, 0, 3)]})
        batch.headers["ce_spenttokens"], batch.awaited = "11", 4
        return [batch]


class Burst(Plot):
    """More siblings at once than the lineage's rate lets through, or even wait."""

    root_type, root_wiring, size, needs_upgrade = "burst", "bursts", 9, True

    def answers(self, cause: Delivered) -> list[Raw]:
        names = range(0 if cause.depth else self.size - 1)
        return [self._child(cause, "spark", {}, name) for name in names]


class Research(Plot):
    """Three lineages of one account, whose calls reserve their spending and fork until stopped."""

    root_type, root_wiring, planted, size = "question", "customers", "capped", 6
    needs_upgrade = True

    def opening(self) -> list[Raw]:
        about = {"plot": self.number, "account": f"customer-{self.number % 4}"}
        return [self._root(about | {"branch": branch}, branch) for branch in "abc"]


class Poison(Plot):
    """Records that stopped the first release, and one that nests too deep to be read."""

    size, needs_upgrade = 3, True

    def opening(self) -> list[Raw]:
        values = [b'"a"', poison.COMPOSE_ALIKE, b"[" * 200 + b"]" * 200]
        if self.number % 50 == 0:  # These are large.
            values += [poison.deep_array(0), poison.changing_ids(0)]
        roots = [self._root(None, name) for name in range(len(values))]
        for root, value in zip(roots, values, strict=True):
            root.value = value
        roots[0].headers["content-type"] = poison.NUL_CHARSET
        return roots
