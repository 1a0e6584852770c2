"""A worker's memory on a backlog of large records that compress to almost nothing."""

import json
import time

from benchmarks import report
from benchmarks.load import deployment
from benchmarks.processes import peak_memory, require_running

_SIZE = 900_000
_TARGET = 512


def measure(bootstrap: str, records: int) -> None:
    print(f"Peak memory in MB, on a backlog of {records:,} records of {_SIZE:,} bytes")
    for codec in ("zstd", "gzip", "lz4"):
        with deployment(bootstrap) as load:
            with load.worker():
                pass  # It creates the topics.
            producer = load.cluster.producer(compression_type=codec)
            for number in range(records):
                value = json.dumps({"n": number, "text": "x" * _SIZE}).encode()
                topic, key = load.topology.raw_topic("start"), b"%d" % number
                producer.produce(topic, value, key, headers={"ce_type": "large"})
                if number % 100 == 0:
                    producer.flush()
            producer.flush()
            with load.worker() as worker:
                while load.metric("lockgroove_verdicts_total") < records:
                    require_running([worker])
                    time.sleep(0.5)
                report.at_most(peak_memory(worker) / 1e6, _TARGET, f"compressed with {codec}")
