"""Counts the records between offsets, by kind, with a bound on how much it reads.

Offsets alone cannot be counted: each transaction's marker takes one, and so does each aborted
record. So a short stretch is read whole. Of a long one, evenly spread pieces are read, and each
stands for the offsets that lie nearest to it. What has been read is remembered for the next count.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import closing
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

from confluent_kafka import Message

from lockgroove.kafka.messages import offset_of, partition_of
from lockgroove.kafka.reader import Reader
from lockgroove.wire.records import Partition

MOST_OFFSETS = 20_000
"""How many offsets one count reads, unless it is asked to be exact."""

_ROUNDS = 16
_BYTES_IN_A_ROUND = 4 << 20
_SHORTEST_SAMPLE = 16
_PIECE = 500  # A piece is forgotten whole when the start passes into it, and the rest is read anew.

Kind = TypeVar("Kind", bound=Hashable)


class _Piece(NamedTuple, Generic[Kind]):
    start: int
    stop: int
    counts: Counter[Kind]


class Counted(NamedTuple, Generic[Kind]):
    counts: dict[Kind, int]
    is_exact: bool


class Census(Generic[Kind]):
    def __init__(self, reader: Reader, kind_of: Callable[[Message], Kind]) -> None:
        self._reader, self._kind_of = reader, kind_of
        self._pieces: dict[Partition, list[_Piece[Kind]]] = {}

    def count(self, spans: Mapping[Partition, range], *, exact: bool = False) -> Counted[Kind]:
        """No span may reach past its partition's stable offset, or the count would wait."""
        spans = {at: span for at, span in spans.items() if span}
        self._pieces = {
            at: [p for p in self._pieces.get(at, ()) if span.start <= p.start < p.stop <= span.stop]
            for at, span in spans.items()
        }
        if exact:
            while gaps := self._widest_gaps(spans):
                self._read(gaps)
        else:
            self._read_within_bounds(spans)
        totals: dict[Kind, float] = defaultdict(float)
        for at, span in spans.items():
            for piece, weight in _weighed(self._pieces[at], span):
                for kind, count in piece.counts.items():
                    totals[kind] += count * weight
        counts = {kind: round(total) for kind, total in totals.items()}
        return Counted(counts, not self._widest_gaps(spans))

    def _read_within_bounds(self, spans: Mapping[Partition, range]) -> None:
        unread = sum(len(gap) for at, span in spans.items() for gap in self._gaps(at, span))
        for _ in range(_ROUNDS if unread <= MOST_OFFSETS else 0):
            if gaps := self._widest_gaps(spans):
                self._read(gaps)
        # What is left had too many records, or too many bytes.
        length = max(MOST_OFFSETS // (_ROUNDS * max(len(spans), 1)), _SHORTEST_SAMPLE)
        for _ in range(_ROUNDS):
            gaps = self._widest_gaps(spans)
            wide = {at: gap for at, gap in gaps.items() if len(gap) * _ROUNDS >= len(spans[at])}
            if not wide:
                return
            self._read({at: _middle(gap, length) for at, gap in wide.items()})

    def _gaps(self, at: Partition, span: range) -> Iterator[range]:
        edges = [span.start, *(edge for one in self._pieces[at] for edge in one[:2]), span.stop]
        return filter(None, map(range, edges[::2], edges[1::2]))

    def _widest_gaps(self, spans: Mapping[Partition, range]) -> dict[Partition, range]:
        widest = {at: max(self._gaps(at, spans[at]), key=len, default=None) for at in spans}
        return {at: gap for at, gap in widest.items() if gap}

    def _read(self, wanted: Mapping[Partition, range]) -> None:
        """Large records can cut a partition's reading short, but never before its first record."""
        starts = {at: span.start for at, span in wanted.items()}
        ends = {at: span.stop for at, span in wanted.items()}
        found: dict[tuple[Partition, int], Counter[Kind]] = defaultdict(Counter)
        room = dict.fromkeys(wanted, _BYTES_IN_A_ROUND // len(wanted))
        reached = dict(ends)
        with closing(self._reader.read(starts, ends)) as messages:
            for message in messages:
                at, offset = partition_of(message), offset_of(message)
                if offset >= reached[at]:
                    continue
                found[at, (offset - starts[at]) // _PIECE][self._kind_of(message)] += 1
                room[at] -= len(message) + 1
                if room[at] <= 0:
                    reached[at] = offset + 1
                    self._reader.remove([at])
        for at, stop in reached.items():
            edges = pairwise([*range(starts[at], stop, _PIECE), stop])
            self._pieces[at] += (_Piece(*edge, found[at, n]) for n, edge in enumerate(edges))
            self._pieces[at].sort(key=lambda piece: piece.start)


def _middle(gap: range, length: int) -> range:
    skipped = max(len(gap) - length, 0) // 2
    return gap[skipped : skipped + length]


def _weighed(pieces: list[_Piece[Kind]], span: range) -> Iterator[tuple[_Piece[Kind], float]]:
    """Pieces that touch are weighed as one, so that a short last one does not stand for a gap."""
    runs: list[list[_Piece[Kind]]] = []
    for piece in pieces:
        if runs and runs[-1][-1].stop == piece.start:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    borders = [span.start, *((a[-1].stop + b[0].start) / 2 for a, b in pairwise(runs)), span.stop]
    for run, (low, high) in zip(runs, pairwise(borders), strict=False):
        yield from ((piece, (high - low) / (run[-1].stop - run[0].start)) for piece in run)
