"""A standing loop's run on the file store, with 10,000 items and with ten times that."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from lockgroove import Files, Loop


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(size: int) -> tuple[float, int, int, int]:
    """Seconds, memory, and the state's size after the run and after its window."""
    start = now = datetime(2030, 1, 1, tzinfo=UTC)
    with TemporaryDirectory() as folder:
        loop = Loop("bench", cooldown="14d", store=Files(folder), clock=lambda: now)

        def run(wait: timedelta) -> int:
            nonlocal now
            now += wait
            items = ({"id": n, "time": start + timedelta(seconds=n + 1)} for n in range(size))
            with loop.run() as this:
                return sum(1 for _ in this.due(items))

        run(timedelta())
        started, memory = time.perf_counter(), peak_memory()
        assert run(timedelta(days=2)) == size
        seconds, memory = time.perf_counter() - started, peak_memory() - memory
        full = Path(folder, "bench.json").stat().st_size
        assert run(timedelta(days=31)) == 0
        return seconds, memory, full, Path(folder, "bench.json").stat().st_size


def main() -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        small, large = pool.map(measure, (10_000, 100_000))
    print("A standing loop with 100,000 items against 10,000, for each item (1.0 is linear)")
    print(f"  {large[0] / small[0] / 10:5.2f}  time ({large[0] * 10:.0f} µs an item)")
    print(f"  {large[1] / small[1] / 10:5.2f}  memory")
    print(f"  The state is {large[2]:,} bytes, and {large[3]:,} once the window has passed.")


if __name__ == "__main__":
    main()
