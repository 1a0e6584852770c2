"""The first release, taken from git's history, to run beside this one."""

import compileall
import subprocess
from pathlib import Path

FIRST_RELEASE = "75c737a"


class ShallowCloneError(Exception):
    def __str__(self) -> str:
        return f"a git clone that has commit {FIRST_RELEASE}"


def check_out(folder: Path) -> dict[str, str]:
    """Returns the environment in which `lockgroove` is the first release."""
    if not folder.exists():
        command = ["git", "archive", FIRST_RELEASE, "streams", "schemas"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
        if archive.returncode:
            raise ShallowCloneError
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive.stdout, check=True)
        compileall.compile_dir(folder, quiet=1)
    return {"PYTHONPATH": str(folder / "streams")}
