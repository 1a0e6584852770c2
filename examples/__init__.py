"""Examples. Each is a set of handlers that runs by itself: python -m examples.two_way_sync"""

import os
from pathlib import Path

TOPOLOGY = Path(os.environ.get("LOCKGROOVE_TOPOLOGY") or Path(__file__).with_name("topology.toml"))
