"""The first release, taken from git's history, to run beside this one."""

import compileall
import os
import subprocess
import sys

from tests.support.programs import ROOT, lacking, untar

FIRST_RELEASE = "75c737a"


def released(folder):
    """The environment in which `lockgroove` is the first release."""
    if not (folder / "released").exists():
        command = ["git", "archive", "--format=tgz", FIRST_RELEASE, "streams", "schemas"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True)
        if archive.returncode:
            lacking(f"a git clone that has commit {FIRST_RELEASE}")
        untar(archive.stdout, folder / "released")
        compileall.compile_dir(folder / "released", quiet=1)
    return {"PYTHONPATH": str(folder / "released" / "streams")}


def run_released(folder, program):
    guard = "import lockgroove\nassert 'released' in lockgroove.__file__\n"
    command, environment = [sys.executable, "-c", guard + program], os.environ | released(folder)
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)
