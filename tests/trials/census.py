"""Counting what a process holds."""

import os
import threading

import requests

from syncstream import StreamAdapter


def sockets_and_threads():
    return len(os.listdir("/dev/fd")), threading.active_count()


def quick_session(**adapter):
    session = requests.Session()
    session.trust_env = False  # reading the environment is half the cost of a request
    session.mount("http://", StreamAdapter(**adapter))
    return session
