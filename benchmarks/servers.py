"""Servers on loopback, for the benchmark and the tests: a folder over HTTP, SeaweedFS's S3, and a proxy before it."""

import json
import os
import re
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from email.utils import formatdate
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

HOST, KEY, SECRET = "127.0.0.1", "made-up-key", "made-up-secret"


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes | tuple = b""  # or a path, an offset and a length


class Server(ThreadingHTTPServer):
    """`answer` turns a request into a reply, or into None to drop the connection. It may be changed at any time."""

    request_queue_size = 256

    def __init__(self, answer):
        super().__init__((HOST, 0), _Handler)
        self.answer, self.requests, self.url = answer, [], f"http://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def respond(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        self.server.requests.append(request._replace(body=b""))
        if not (reply := self.server.answer(request)):
            self.close_connection = True
            return
        length = reply.body[2] if isinstance(reply.body, tuple) else len(reply.body)
        self.send_response_only(reply.status)
        for name, value in (stated := {"content-length": length} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        self.close_connection = int(stated["content-length"]) != length
        if isinstance(reply.body, bytes):
            self.wfile.write(reply.body)
        elif length:
            with open(reply.body[0], "rb") as file:
                self.connection.sendfile(file, *reply.body[1:])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


def files_in(folder):
    def answer(request):
        if not (path := Path(folder, unquote(request.path.partition("?")[0]).lstrip("/"))).is_file():
            return Reply(404, {})
        size, changed = (status := path.stat()).st_size, status.st_mtime_ns
        headers = {"etag": f'"{changed}"', "last-modified": formatdate(status.st_mtime, usegmt=True)}
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))):
            return Reply(200, headers, (path, 0, size))
        if (start := int(asked[1])) >= (stop := min(size, int(asked[2] or size) + 1)):
            return Reply(416, {})
        return Reply(206, headers | {"content-range": f"bytes {start}-{stop - 1}/{size}"}, (path, start, stop - start))

    return answer


def passed_to(port):
    def answer(request):
        connection = HTTPConnection(HOST, port)
        try:
            connection.request(request.method, request.path, request.body or None, request.headers)
            reply = connection.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders() if name.lower() != "transfer-encoding"}
            return Reply(reply.status, headers, reply.read())
        finally:
            connection.close()

    return answer


def delayed(answer, seconds):
    return lambda request: time.sleep(seconds) or answer(request)


@contextmanager
def seaweed(program, folder):
    """Gives the port of its S3. Whoever has no key may do anything too, so that tests can look behind the client."""
    services = [f"{service}.port{kind}" for service in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as sockets:
        ports = {name: sockets.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in services}
    keys = {"credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    users = [{"name": "tester", "actions": ["Admin"], **keys}, {"name": "anonymous", "actions": ["Admin"]}]
    Path(folder, "s3.json").write_text(json.dumps({"identities": users}))
    options = {"dir": ".", "ip": HOST, "ip.bind": HOST, "s3.config": "s3.json", "s3.port.iceberg": 0, **ports}
    options |= {
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 64,
    }
    options |= {"filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
    command = [program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            ask = passed_to(ports["s3.port"])
            for _ in range(600):
                with suppress(OSError):
                    ask(Request("PUT", "/bucket", {}, b""))
                    if ask(Request("PUT", "/bucket/ready", {}, b"1")).status == 200:
                        break
                time.sleep(0.1)
            else:
                raise RuntimeError("SeaweedFS did not start")
            yield ports["s3.port"]
        finally:
            server.kill()
