"""Client settings that suit other programs, and that Lockgroove cannot use as they are."""

HOSTILE = """
acks=1
delivery.timeout.ms=120000
socket.timeout.ms=60000
retries=0
max.in.flight.requests.per.connection=100
queuing.strategy=lifo
queue.buffering.backpressure.threshold=10
queue.buffering.max.kbytes=1
queue.buffering.max.messages=1
enable.gapless.guarantee=true
delivery.report.only.error=true
linger.ms=60000
batch.size=16000000
receive.message.max.bytes=1000
fetch.max.bytes=100
fetch.wait.max.ms=300000
fetch.queue.backoff.ms=300000
fetch.error.backoff.ms=300000
heartbeat.interval.ms=60000
max.poll.interval.ms=100
partition.assignment.strategy=range
auto.offset.reset=latest
reconnect.backoff.ms=11000
api.version.request=false
topic.blacklist=.*
"""
