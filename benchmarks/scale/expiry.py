"""Whether the state's disk use levels off under steady traffic, once lineages begin to expire."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import report
from benchmarks.load import deployment
from benchmarks.processes import disk_use

# RocksDB frees space only as it compacts. With the state in one partition that happens several
# times in a run of minutes; spread over twelve, the first compaction would come after the end.
_SETTINGS = """
partitions = 1
retention = "{retention}s"
token_lifetime = "{lifetime}s"
"""
_LAPS = 3
_SPANS = 10


@contextmanager
def hinting_if_slower_than(retention: int) -> Iterator[None]:
    """A lineage that stood idle for `retention` has rightly forgotten the root that it repeats."""
    started = time.monotonic()
    try:
        yield
    except SystemExit as failure:
        if time.monotonic() - started < retention:
            raise
        sys.exit(f"{failure}\nThe laps outlasted `retention`; lower --rate or raise --lifetime.")


def measure(bootstrap: str, span: int, rate: int, lifetime: int) -> None:
    print(f"Disk use under expiry: up to {rate:,} events a second, and tokens of {lifetime} s")
    print("    seconds     events  peak MB on disk")
    retention = lifetime // 2
    settings = _SETTINGS.format(retention=retention, lifetime=lifetime)
    peaks, events = [], 0
    with deployment(bootstrap, settings) as load, load.worker() as worker:
        folder, started = load.state_folder(), time.monotonic()
        # Spans are counted in events, so that a slow patch cannot pass for a plateau.
        for number in range(1, _SPANS + 1):
            peak = 0
            while events < number * span * rate:
                with hinting_if_slower_than(retention):
                    for arrivals in load.run_paced([worker], rate, _LAPS, rate):
                        events += len(arrivals)
                        peak = max(peak, disk_use(folder))
            peaks.append(peak)
            print(f"  {time.monotonic() - started:9.0f}{events:11,}{peak / 1e6:17.1f}", flush=True)
            if number == _SPANS // 2:
                had_flushed = any(folder.rglob("*.sst"))
        load.check_verdicts()
    if not had_flushed:
        print("  Too short to tell: by half time RocksDB had written no state to disk.")
        return
    growth = max(peaks[_SPANS // 2 :]) / max(peaks[: _SPANS // 2])
    report.at_most(growth, 1.25, "the second half's peak, of the first half's (2 is linear)")
    report.aside(max(peaks) / peaks[0], "the peak, at ten times the events (10 is linear)")
