"""Builds and starts the three services. They know only a broker, a group and their topics."""

from pathlib import Path

from interop.jvm import compile_java, telemetry_agent
from lockgroove.devbroker.java import find_java
from tests.support.programs import lacking, program
from tests.support.site import Process

HERE = Path(__file__).parent
SOURCES = [HERE / "node/crm.js", HERE / "java/Billing.java", HERE / "java/Ledger.java"]

_SMALL_JVM = ("-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
_TELEMETRY = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")} | {
    "OTEL_BSP_SCHEDULE_DELAY": "200"
}


def _exporting_to(collector):
    settings = {
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
    }
    return _TELEMETRY | (settings if collector else {})


def _spawn(site, name, command, environment):
    # Nothing is inherited, so a service gets neither our secret nor this machine's collector.
    process = Process(command, site.folder / f"{name}.log", environment, site.folder)
    site.processes.append(process)


class Services:
    def __init__(self, classes):
        self._node = program("node")
        self._java = find_java() or lacking("Java 17")
        javac = program(str(Path(self._java).with_name("javac")), "javac")
        sources = [file for file in SOURCES if file.suffix == ".java"]
        self._classpath, self._agent = compile_java(javac, sources, classes), telemetry_agent()

    def crm(self, site, group, inputs, output, collector=None):
        """kafkajs, under OpenTelemetry's auto-instrumentation."""
        environment = _exporting_to(collector) | {
            "NODE_PATH": str(HERE / "node/node_modules"),
            "NODE_OPTIONS": "--require @opentelemetry/auto-instrumentations-node/register",
            # By default it asks several clouds' metadata servers where it is running.
            "OTEL_NODE_RESOURCE_DETECTORS": "none",
            "BOOTSTRAP": site.cluster.bootstrap,
            "GROUP": group,
            "INPUT_TOPICS": ",".join(inputs),
            "OUTPUT_TOPIC": output,
        }
        _spawn(site, "crm", [self._node, HERE / "node/crm.js"], environment)

    def billing(self, site, group, inputs, output, collector=None):
        """A poll loop, under OpenTelemetry's Java agent."""
        settings = {"group.id": group, "auto.offset.reset": "earliest"}
        # It sends OTLP only as Protobuf, so it prints the JSON.
        printing = {"OTEL_TRACES_EXPORTER": "experimental-otlp/stdout"} if collector else {}
        agent = f"-javaagent:{self._agent}"
        self._run_java(site, "Billing", inputs, output, settings, agent, **printing)

    def ledger(self, site, group, inputs, output, collector=None):
        """Kafka Streams, with no agent."""
        # The tests learn from its commits how far it has got.
        settings = {"application.id": group, "commit.interval.ms": 100}
        self._run_java(site, "Ledger", inputs, output, settings)

    def _run_java(self, site, main, inputs, output, settings, *options, **environment):
        settings = settings | {
            "bootstrap.servers": site.cluster.bootstrap,
            "isolation.level": "read_committed",
            "input.topics": ",".join(inputs),
            "output.topic": output,
        }
        file = site.folder / f"{main}.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        options = (
            *options,
            *_SMALL_JVM,
            f"-Djava.io.tmpdir={site.folder}",  # for the state stores, and RocksDB's library
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        )
        command = [self._java, *options, "-cp", self._classpath, main, file]
        _spawn(site, main, command, _TELEMETRY | environment)
