"""A lineage's tree, and the question that every loop rule asks: is this on the path?

Each node is the top of a binary trie of the keys on its own path, and shares all but one row of
that trie with its ancestors. Link `i` of a node names the nearest ancestor whose key agrees with
the node's for `i` bits and then differs. Following links finds the nearest ancestor with a given
key in about log2(depth) / 2 reads, and yields the new node's links on the way. Other branches are
never read, so no shape of siblings can slow it. A second trie does the same for `stall`'s steps.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple, Protocol

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from lockgroove.core.judge.state import NO_EVENT, Lineage, Node, State, TrieEntry, paths_prefix
from lockgroove.core.model.store import u64

_BITS = 128
_as_number = int.from_bytes
_KEY: Callable[[Node], TrieEntry] = attrgetter("key")
_STEP: Callable[[Node], TrieEntry] = attrgetter("step")


class Placement(NamedTuple):
    """Where an event would stand in the tree."""

    node: Node
    earlier: Node | None
    """The nearest ancestor with the same key."""
    recurs: bool
    """Whether a loop rule may see that ancestor: neither is a poll, and none lies between them."""


class Keyed(Protocol):
    """An event's stamp, or a step inside a call."""

    @property
    def key(self) -> bytes: ...
    @property
    def wiring(self) -> str: ...
    @property
    def type(self) -> str: ...


def closes_loop(rule: str, stall_after: int, node: Node, *, recurs: bool) -> bool:
    return recurs and (rule != "stall" or node.step.count >= stall_after)


class Tree:
    """The search, wherever the nodes are kept."""

    def get(self, offset: int) -> Node | None:
        raise NotImplementedError

    def upward(self, node: Node | None) -> Iterator[Node]:
        """`node` and its ancestors, as far as they have not expired."""
        while node is not None:
            yield node
            node = self.get(node.parent)

    def place(
        self,
        stamp: Keyed,
        offset: int,
        depth: int,
        parent: Node | None,
        *,
        poll: bool,
        handler: str | None,
    ) -> Placement:
        key, earlier = self._insert(stamp.key, parent, _KEY)
        floor = depth if poll or parent is None else parent.floor
        recurs = earlier is not None and earlier.depth >= floor
        # A new key clears the counts of steps, which is to start an empty trie.
        step_digest = xxh3_128_digest(parent.key.digest + stamp.key if parent else stamp.key)
        step = (
            self._insert(step_digest, parent, _STEP)[0] if recurs else TrieEntry(step_digest, 1, [])
        )
        rounds = parent.rounds.copy() if parent else {}
        rounds[stamp.wiring] = rounds.get(stamp.wiring, 0) + 1
        node = Node(
            offset,
            parent.offset if parent else NO_EVENT,
            depth,
            stamp.wiring,
            stamp.type,
            key,
            step,
            floor,
            rounds,
            handler or (parent.handler if parent else None),
            parent.attempt if parent else NO_EVENT,
        )
        return Placement(node, earlier, recurs)

    def emitted_by(self, wiring: str, node: Node | None) -> Node | None:
        """Of `node` and its ancestors with the same key, the nearest that is this wiring's."""
        while node is not None and wiring in node.rounds:
            if node.wiring == wiring:
                return node
            _, node = self._insert(node.key.digest, self.get(node.parent), _KEY)
        return None

    def _insert(
        self, digest: bytes, top: Node | None, mark_of: Callable[[Node], TrieEntry]
    ) -> tuple[TrieEntry, Node | None]:
        wanted = _as_number(digest)
        links: list[int] = []
        node = top
        while node is not None:
            mark = mark_of(node)
            shared = _BITS - (wanted ^ _as_number(mark.digest)).bit_length()
            links += mark.links[len(links) : shared]
            if shared == _BITS:
                return TrieEntry(digest, mark.count + 1, links), node
            links += [NO_EVENT] * (shared - len(links))
            links.append(node.offset)
            node = self.get(mark.links[shared]) if shared < len(mark.links) else None
        return TrieEntry(digest, 1, links), None


class Paths(Tree):
    """A lineage's tree, in the partition's state."""

    def __init__(self, state: State, lineage: Lineage) -> None:
        self._state = state
        self._renames = state.policy.renames
        self.prefix = paths_prefix(lineage)
        self._nodes = self.prefix + b"n"

    def get(self, offset: int) -> Node | None:
        if offset == NO_EVENT:
            return None
        node = self._state.read(self._nodes + u64(offset), Node)
        return self._renamed(node) if self._renames and node else node

    def add(self, node: Node) -> None:
        self._state.write(self._nodes + u64(node.offset), node)

    def _renamed(self, node: Node) -> Node:
        named, rounds = self._state.policy.current_name, dict[str, int]()
        for wiring, count in node.rounds.items():
            rounds[named(wiring)] = rounds.get(named(wiring), 0) + count
        handler = node.handler and named(node.handler)
        return replace(node, wiring=named(node.wiring), rounds=rounds, handler=handler)
