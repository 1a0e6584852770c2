"""What the writers of fixtures and their tests share."""

import msgspec

from lockgroove.core.model.tokens import Keyring, SigningKey
from lockgroove.storage.rocksdb import Checkpoint, Replica
from lockgroove.wire.records import RawRecord

KEYRING = Keyring([SigningKey("the secret of the fixtures", "sim")], bytes(range(32)))


def write_table(folder, store):
    replica = Replica(folder)
    replica.apply(store.data.items(), Checkpoint("topic", 1, 0))
    replica.close()
    for log in (*folder.glob("LOG*"), folder / "LOCK"):  # They tell of the machine.
        log.unlink()


def as_json(records):
    return msgspec.to_builtins(records)


def from_json(records):
    return msgspec.convert(records, list[RawRecord])
