"""Running the first release from a test."""

import os
import subprocess
import sys

from chaos.first_release import ShallowCloneError, check_out
from tests.support.programs import lacking


def released(folder):
    try:
        return check_out(folder / "released")
    except ShallowCloneError as error:
        lacking(error)


def run_released(folder, program):
    guard = "import lockgroove\nassert 'released' in lockgroove.__file__\n"
    command, environment = [sys.executable, "-c", guard + program], os.environ | released(folder)
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)
