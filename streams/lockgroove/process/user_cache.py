"""The folder for what can be fetched or built again."""

import os
from pathlib import Path

import platformdirs


def user_cache() -> Path:
    return Path(os.environ.get("LOCKGROOVE_CACHE") or platformdirs.user_cache_dir("lockgroove"))
