import subprocess
import sys

import pytest

from ..support import ROOT


@pytest.fixture(scope="session")
def origin():
    command = [sys.executable, "-m", "tests.trials.origin"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as process:
        yield process.stdout.readline().strip()
