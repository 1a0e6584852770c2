"""The two implementations of `core.model.store.Store`: in memory, and on RocksDB."""
