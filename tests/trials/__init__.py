"""Load, races, faults and bad input. Each has a quick form, and a long one for `tox -e trials`."""

import json
import os

from ..support import ROOT, python

LONG = os.environ.get("SYNCSTREAM_TRIALS") == "long"


def size(quick, long):
    return long if LONG else quick


def isolated(function, *args):
    """Call a trial in a process of its own, whose threads, sockets and memory can be counted."""
    call = f"{function.__name__}(*json.loads(sys.argv[1]))"
    code = f"import json, sys; from {function.__module__} import *; print(json.dumps({call}))"
    env = {k: v for k, v in os.environ.items() if "COVERAGE" not in k}  # it keeps data per thread
    output = python(code, json.dumps(args), cwd=ROOT, env=env, timeout=size(100, 3000))
    figures = json.loads(output)
    print(f"\n{function.__name__}{args[1:]}: {figures}")
    return figures
