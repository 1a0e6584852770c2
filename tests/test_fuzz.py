import subprocess
import sys

from tests.support.programs import ROOT


def test_no_parser_crashes_hangs_or_swells():
    command = [sys.executable, "-m", "tests.support.fuzzing", "500"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
