"""How the real worker grows. Each size is the usual one, and is also run at ten times that."""

import argparse

from benchmarks.load import broker
from benchmarks.scale import expiry, flood, forking, large_records, lineages, overtaking, sharing


def main() -> None:
    parts = {
        "lineages": lambda: lineages.measure(bootstrap, sizes.lineages, sizes.sample),
        "expiry": lambda: expiry.measure(bootstrap, sizes.seconds, sizes.rate, sizes.lifetime),
        "forking": lambda: forking.measure(bootstrap, sizes.runaway),
        "flood": lambda: flood.measure(bootstrap, sizes.flood, sizes.quiet_rate),
        "overtaking": lambda: overtaking.measure(bootstrap, sizes.backlog),
        "large-records": lambda: large_records.measure(bootstrap, sizes.large),
        "sharing": lambda: sharing.measure(bootstrap, sizes.workers, sizes.shared),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=list(parts), default=list(parts), help="the parts to run")
    add("--lineages", type=int, default=100_000, help="live lineages")
    add("--sample", type=int, default=20_000, help="of them, whose events are timed")
    add("--seconds", type=int, default=40, help="of steady traffic under expiry")
    add("--rate", type=int, default=1500, help="events a second of that traffic")
    add("--lifetime", type=int, default=30, help="`token_lifetime` in seconds; `retention` is half")
    add("--runaway", type=int, default=10_000, help="the `events` budget of a forking lineage")
    add("--flood", type=int, default=20_000, help="events of one lineage, all sent at once")
    add("--quiet-rate", type=int, default=300, help="events a second of the lineages beside it")
    add("--backlog", type=int, default=200_000, help="events that pages must overtake")
    add("--large", type=int, default=2000, help="records of 900 KB, all waiting at once")
    add("--workers", type=int, nargs="+", default=[1, 2, 4], help="how many share the work")
    add("--shared", type=int, default=3000, help="lineages that they share")
    sizes = parser.parse_args()
    with broker() as bootstrap:
        for name in sizes.only:
            parts[name]()


if __name__ == "__main__":
    main()
