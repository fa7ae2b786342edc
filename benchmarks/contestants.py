"""Each contestant takes a URL and returns what it reads. All keep their connections open."""

import json
import socket
import ssl
from urllib.parse import urlsplit

import anthropic
import httpx
import httpx2
import httpx_sse
import jsonlines
import ld_eventsource
import openai
import requests
import sseclient
import urllib3

import syncstream

OURS = "syncstream"
FLOOR = "bare socket"
BIG_READ = 65536  # on a chunked body this still returns each chunk as it comes
NO_LIMIT = 1 << 30


class Clients:
    def __init__(self, trust):
        self.tls = ssl.create_default_context(cafile=trust)
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = trust
        self.pool = urllib3.PoolManager(ssl_context=self.tls)
        self.httpx = httpx.Client(verify=self.tls, trust_env=False)
        self.httpx2 = httpx2.Client(verify=self.tls, trust_env=False)
        self.token = syncstream.CancelToken()
        # With the default idle and first-event limits and the size limit: every guard is on.
        self.guards = {"read_timeout": 60, "total_timeout": 600, "cancel": self.token}
        self._sockets = {}

    def get(self, url):
        return self.session.get(url, stream=True)

    def floor(self, url):
        """Receive the bytes and do nothing with them."""
        parts = urlsplit(url)
        if parts.port not in self._sockets:
            sock = socket.create_connection((parts.hostname, parts.port))
            if parts.scheme == "https":
                sock = self.tls.wrap_socket(sock, server_hostname=parts.hostname)
            self._sockets[parts.port] = sock
        sock = self._sockets[parts.port]
        sock.sendall(f"GET {parts.path} HTTP/1.1\r\nHost: origin\r\n\r\n".encode())
        recv = sock.recv
        tail = b""
        while not tail.endswith(b"\r\n0\r\n\r\n"):
            tail = tail[-7:] + recv(BIG_READ)[-7:]
        return ()

    def sse(self):
        def ours(url):
            return (e.data for e in syncstream.sse_stream(self.get(url), **self.guards))

        def launchdarkly(url):
            connect = ld_eventsource.config.ConnectStrategy.http(url, pool=self.pool)
            return (e.data for e in ld_eventsource.SSEClient(connect).events)

        def with_httpx_sse(url):
            with httpx_sse.connect_sse(self.httpx, "GET", url) as source:
                for event in source.iter_sse():
                    yield event.data

        def with_httpx2(url):
            with self.httpx2.sse(url, max_event_size=NO_LIMIT) as source:
                for event in source:
                    yield event.data

        def with_sseclient(url):
            chunks = self.get(url).iter_content(BIG_READ)
            return (e.data for e in sseclient.SSEClient(chunks).events())

        return {
            OURS: ours,
            "launchdarkly-eventsource": launchdarkly,
            "httpx-sse": with_httpx_sse,
            "httpx2": with_httpx2,
            "sseclient-py": with_sseclient,
            FLOOR: self.floor,
        }

    def ndjson(self):
        def ours(url):
            return syncstream.ndjson_stream(self.get(url), **self.guards)

        def with_iter_lines(url):
            lines = self.get(url).iter_lines(BIG_READ)
            return (json.loads(line.decode()) for line in lines if line)

        def with_jsonlines(url):
            reader = jsonlines.Reader(self.get(url).iter_lines(BIG_READ), loads=json.loads)
            return reader.iter(skip_empty=True)

        return {OURS: ours, "iter_lines": with_iter_lines, "jsonlines": with_jsonlines}

    def _payloads(self, url):
        for line in self.get(url).iter_lines(BIG_READ):
            if line.startswith(b"data: {"):
                yield json.loads(line[6:].decode())

    def openai(self):
        sdk = openai.OpenAI(api_key="none", base_url="http://127.0.0.1", http_client=self.httpx2)

        def ours(url):
            reply = syncstream.openai_chat_stream(self.get(url), **self.guards)
            return reply.result()["choices"][0]["message"]["content"]

        def official(url):
            sdk.base_url = url
            with sdk.chat.completions.stream(model="m", messages=[]) as stream:
                return stream.get_final_completion().choices[0].message.content

        def bare(url):
            return "".join(p["choices"][0]["delta"].get("content", "") for p in self._payloads(url))

        return {OURS: ours, "official SDK": official, "bare loop": bare}

    def anthropic(self):
        sdk = anthropic.Anthropic(api_key="none", http_client=self.httpx2)

        def ours(url):
            reply = syncstream.anthropic_stream(self.get(url), **self.guards)
            return reply.result()["content"][0]["text"]

        def official(url):
            sdk.base_url = url
            with sdk.messages.stream(model="m", messages=[], max_tokens=1) as stream:
                return stream.get_final_message().content[0].text

        def bare(url):
            deltas = (p for p in self._payloads(url) if p["type"] == "content_block_delta")
            return "".join(p["delta"]["text"] for p in deltas)

        return {OURS: ours, "official SDK": official, "bare loop": bare}
