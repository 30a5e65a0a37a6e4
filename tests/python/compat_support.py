"""Running scripts under netkiln.compat in a process of their own, and a mirror for them."""

import contextlib
import functools
import hashlib
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

PACKAGES = Path(__file__).resolve().parents[2] / "python"

# No GPU, whatever the machine has; and a proxy must not come between a test and its own server.
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}


def python(folder, *args, paths=(), env=None, expect=0):
    search = os.pathsep.join(map(str, (PACKAGES, *paths)))
    env = os.environ | ENVIRONMENT | {"PYTHONPATH": search} | (env or {})
    command = [sys.executable, *map(str, args)]
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == expect, f"{result.stdout}\n{result.stderr}"
    return result


def compat(folder, *args, **options):
    return python(folder, "-m", "netkiln.compat", *args, **options)


def pytest_with_plugin(folder, *args, env=None, **options):
    """`folder` is made the root, so that no configuration above the scripts applies."""
    (folder / "pytest.ini").write_text("[pytest]\n")
    flags = ("-p", "netkiln.compat", "-p", "no:cacheprovider", "-c", "pytest.ini", "-q")
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
    return python(folder, "-m", "pytest", *flags, "--strict-markers", *args, env=env, **options)


def list_hashes(folder):
    def line(path):
        with open(path, "rb") as file:
            return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"

    (folder / "SHA256SUMS").write_text("".join(map(line, folder.glob("*.pdparams"))))


@contextlib.contextmanager
def serving(folder):
    """Gives the address, and the list of the paths that have been asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *args):
            asked.append(self.path)

        def log_message(self, *args):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
            thread.join()
