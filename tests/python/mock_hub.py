"""A model hub on 127.0.0.1 that answers as huggingface.co does, and misbehaves on request.

Like the real one, it sends a small file through a relative redirect and a large one through a
redirect to another server, which describes the file in X-Linked-Etag and X-Linked-Size.
"""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO = "acme/tiny"


def is_large(name):
    return not name.endswith(".json")


def etag_of(name, data):
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)  # a value of None leaves the header out
    body: bytes = b""
    cut: int | None = None  # send only this much of the body
    pause: threading.Event | None = None  # wait at the cut, and then send the rest


@dataclass
class Request:
    server: str  # "hub" or "cdn"
    method: str
    target: str
    headers: dict


@dataclass
class Fault:
    server: str
    method: str
    change: Callable  # takes the Reply; returns another, or None to hang up
    times: int
    suffix: str


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # many tests make the client hang up
            super().handle()

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.hub.answer(Request(self.server.role, self.command, self.path, headers))
        if reply is None:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(reply.body[: reply.cut])
        if reply.pause:
            reply.pause.wait()
            self.wfile.write(reply.body[reply.cut :])
        elif reply.cut is not None:
            self.close_connection = True

    do_HEAD = do_GET


class MockHub:
    def __init__(self):
        self.commits = {}
        self.refs = {}
        self.requests = []
        self.faults = []
        self.mirror = False  # no redirects and no error codes, as caching proxies answer
        self.release = threading.Event()  # for Reply.pause; set at the latest on close
        self.lock = threading.Lock()
        self.servers = []
        self.url = self.serve("hub")
        self.cdn_url = self.serve("cdn")

    def serve(self, role, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def close(self):
        self.release.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def push(self, files, ref="main"):
        commit = hashlib.sha1(b"commit %d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def fault(self, server, method, change, times=1, suffix=""):
        """Passes the next `times` matching replies through `change`."""
        self.faults.append(Fault(server, method, change, times, suffix))

    def ranges(self):
        """The Range header of each download of a large file."""
        gets = [r for r in self.requests if (r.server, r.method) == ("cdn", "GET")]
        return [r.headers.get("range") for r in gets]

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            reply = self.route(request)
            for fault in self.faults:
                matches = (fault.server, fault.method) == (request.server, request.method)
                if matches and fault.times and request.target.endswith(fault.suffix):
                    fault.times -= 1
                    return fault.change(reply)
            return reply

    def error(self, status, code, commit=None):
        if self.mirror:
            return Reply(404)
        return Reply(status, {"X-Error-Code": code, "X-Repo-Commit": commit})

    def route(self, request):
        path = urlsplit(request.target).path
        if path.startswith("/content/"):
            _, _, commit, name = path.split("/", 3)
            return self.content(request, commit, name)
        if not path.startswith(f"/{REPO}/resolve/"):
            return self.error(401, "RepoNotFound")
        revision, name = map(unquote, path.split("/", 5)[4:])
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return self.error(404, "RevisionNotFound")
        if name not in self.commits[commit]:
            return self.error(404, "EntryNotFound", commit)
        if self.mirror:
            return self.content(request, commit, name)

        data = self.commits[commit][name]
        headers = {
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{etag_of(name, data)}"',
            "Location": f"{self.cdn_url if is_large(name) else ''}/content/{commit}/{name}",
        }
        if is_large(name):
            return Reply(302, headers | {"X-Linked-Size": len(data)}, b"Found")
        return Reply(307, headers, b"Temporary Redirect")

    def content(self, request, commit, name):
        data = self.commits[commit][name]
        headers = {"ETag": '"the-storage-has-its-own"'}
        if request.server == "hub":
            headers = {"ETag": f'W/"{etag_of(name, data)}"', "X-Repo-Commit": commit}
        if "range" not in request.headers:
            return Reply(200, headers, data)
        start = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
        if start >= len(data):
            return Reply(416)
        span = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return Reply(206, headers | {"Content-Range": span}, data[start:])
