"""Builds the Java peer, and gives it the settings that served it best."""

from pathlib import Path

from benchmarks.load import Load
from interop.jvm import compile_java
from lockgroove.devbroker.java import find_java
from lockgroove.kafka.tuning import PRODUCER_DEFAULTS

_SOURCE = Path(__file__).with_name("OnKafkaStreams.java")
_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
_SETTINGS = {
    "processing.guarantee": "exactly_once_v2",
    "default.key.serde": "org.apache.kafka.common.serialization.Serdes$ByteArraySerde",
    "default.value.serde": "org.apache.kafka.common.serialization.Serdes$ByteArraySerde",
    "rocksdb.config.setter": "OnKafkaStreams$WithBloomFilter",
    "consumer.max.poll.records": 2000,
    "producer.compression.type": PRODUCER_DEFAULTS["compression.type"],
    "producer.batch.size": PRODUCER_DEFAULTS["batch.size"],
    "commit.interval.ms": 100,
}


def command_for(load: Load) -> list[str]:
    java = Path(find_java() or "java").resolve()
    classpath = compile_java(java.with_name("javac"), [_SOURCE], load.folder)
    settings = _SETTINGS | {
        "application.id": load.name,
        "bootstrap.servers": load.cluster.bootstrap,
        "state.dir": load.state_folder(),
        "guard.inputs": ",".join(load.topology.inputs()),
        "guard.partitions": load.topology.partitions,
        "guard.events": load.topology.budget.events,
    }
    file = load.folder / "streams.properties"
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    options = *_JVM, f"-Djava.io.tmpdir={load.folder}"  # RocksDB's library is unpacked there.
    return [str(java), *options, "-cp", classpath, _SOURCE.stem, str(file)]
