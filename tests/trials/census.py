"""Counting what a process holds."""

import os
import resource
import threading
from pathlib import Path

import requests

from syncstream import StreamAdapter


def sockets_and_threads():
    return len(os.listdir("/dev/fd")), threading.active_count()


def cap_memory():
    """Let this process take 512 MiB more than it has now."""
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + 2**29, resource.RLIM_INFINITY))


def quick_session(**adapter):
    session = requests.Session()
    session.trust_env = False  # reading the environment is half the cost of a request
    session.mount("http://", StreamAdapter(**adapter))
    return session
