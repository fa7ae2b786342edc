"""Load, races, faults and bad input. Each has a quick form, and a long one for `tox -e trials`."""

import json
import os

from ..support import FULL_SWEEPS, ROOT, python

LONG = os.environ.get("SYNCSTREAM_TRIALS") == "long"


def size(quick, long, *, full=None):
    """Choose by the form that is running. `full` takes the place of `quick` in a full sweep."""
    if LONG:
        return long
    return full if FULL_SWEEPS and full is not None else quick


def isolated(function, *args, quiet=False):
    """Call a trial in a process of its own, whose threads, sockets and memory can be counted."""
    call = f"{function.__name__}(*json.loads(sys.argv[1]))"
    code = f"import json, sys; from {function.__module__} import *; print(json.dumps({call}))"
    env = {k: v for k, v in os.environ.items() if "COVERAGE" not in k}  # it keeps data per thread
    output = python(code, json.dumps(args), cwd=ROOT, env=env, timeout=size(100, 3000))
    figures = json.loads(output)
    if not quiet:
        print(f"\n{function.__name__}: {figures}")
    return figures
