"""A peer's own virtual environment, made on first use and again when its pins change."""

import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python_for(peer: str) -> Path:
    pins = Path(__file__).with_name(f"{peer}.lock")
    folder = ROOT / ".lockgroove" / "peers" / peer
    python, installed = folder / "bin" / "python", folder / "installed.lock"
    if not installed.exists() or installed.read_bytes() != pins.read_bytes():
        print(f"Installing {pins.name} in {folder.relative_to(ROOT)}.", flush=True)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        install = ["-m", "pip", "install", "--quiet", "--require-hashes", "-r", pins]
        subprocess.run([python, *install], check=True)
        installed.write_bytes(pins.read_bytes())
    return python
