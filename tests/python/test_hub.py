"""`hf:` sources, against a mock hub and against huggingface_hub's use of the same cache."""

import ctypes
import json
import os
import resource
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub.utils import WeakFileLock
from mock_hub import REPO, MockHub, Reply, etag_of
from onnx import TensorProto, helper, numpy_helper
from small_disk import on_small_disk

SOURCE = f"hf:{REPO}"


def onnx_model(seed):
    weights = np.random.default_rng(seed).standard_normal((256, 512), dtype=np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "w"], ["y"])],
        "tiny",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 256])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 512])],
        [numpy_helper.from_array(weights, "w")],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


MODEL, NEWER = onnx_model(1), onnx_model(2)
FILES = {"config.json": b"{}", "model.onnx": MODEL}
ETAG = etag_of("model.onnx", MODEL)


class User:
    """Runs netkiln and huggingface_hub with one cache, and the mock as their hub."""

    def __init__(self, netkiln, hub, home):
        self.netkiln = netkiln
        self.home = home
        self.folder = home / "hub" / "models--acme--tiny"
        self.blob = self.folder / "blobs" / ETAG
        self.partial = self.folder / "blobs" / f"{ETAG}.incomplete"
        self.env = {name: None for name in os.environ if name.lower().endswith("_proxy")}
        self.env |= {"HF_ENDPOINT": hub.url, "HF_HOME": home, "TRANSFORMERS_OFFLINE": None}

    def opens(self, source=SOURCE, model=MODEL, **env):
        """Checks that `model` was the file read, and returns its path and the notes."""
        report = json.loads(self.netkiln("inspect", source, "--json", env=self.env | env).stdout)
        assert report["runnable"]
        assert Path(report["path"]).read_bytes() == model
        return Path(report["path"]), " ".join(report["notes"])

    def fails(self, source=SOURCE, **env):
        return self.netkiln("inspect", source, env=self.env | env, expect=1).stderr

    def start(self):
        command = [self.netkiln.path, "inspect", SOURCE]
        env = self.netkiln.environment(self.env)
        return subprocess.Popen(
            command,
            env=env,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def python(self, code, **env):
        env = self.netkiln.environment(self.env | {"HF_HUB_DISABLE_TELEMETRY": 1} | env)
        command = [sys.executable, "-c", f"from huggingface_hub import *\n{code}"]
        subprocess.run(command, env=env, check=True)

    def leave_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)

    def has_no_model(self):
        return not self.blob.exists() and not list(self.folder.glob("snapshots/*/*.onnx"))


@pytest.fixture
def hub():
    server = MockHub()
    server.push(FILES)
    yield server
    server.close()


@pytest.fixture
def user(netkiln, hub, tmp_path):
    return User(netkiln, hub, tmp_path / "hf home")


@pytest.fixture
def dead_url():
    """A port that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def with_headers(changes):
    return lambda reply: replace(reply, headers=reply.headers | changes)


def busy(status, seconds=0):
    return lambda _: Reply(status, {"Retry-After": seconds}, b"an error page")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


# The cache


def test_a_download_fills_the_standard_cache_and_is_not_repeated(hub, user):
    commit = hub.refs["main"]
    path, notes = user.opens()
    assert path == user.folder / "snapshots" / commit / "model.onnx"
    assert os.readlink(path) == f"../../blobs/{ETAG}"
    assert (user.folder / "refs/main").read_text() == commit
    assert (user.folder / ".no_exist" / commit / "model.safetensors").is_file()
    assert "cache" not in notes

    hub.requests.clear()
    user.opens()
    assert [request.method for request in hub.requests] == ["HEAD"]
    hub.requests.clear()
    user.opens(f"{SOURCE}@{commit}")
    assert "cache" not in user.opens(HF_HUB_OFFLINE="True")[1]
    assert hub.requests == []


def test_huggingface_hub_reads_our_cache(hub, user):
    hub.push({"config.json": b"{}", "onnx/model.onnx": MODEL}, "refs/pr/1")
    path, _ = user.opens(f"{SOURCE}@refs/pr/1")
    user.python(
        f"""
assert hf_hub_download({REPO!r}, "onnx/model.onnx", revision="refs/pr/1") == {str(path)!r}
missing = try_to_load_from_cache({REPO!r}, "model.onnx", revision="refs/pr/1")
assert missing is not None and not isinstance(missing, str)
scan = scan_cache_dir()
assert not scan.warnings and scan.size_on_disk == {len(MODEL) + 2}, scan
""",
        HF_HUB_OFFLINE=1,
    )


def test_we_read_huggingface_hubs_cache(hub, user):
    user.python(f"for name in {list(FILES)}: hf_hub_download({REPO!r}, name)")
    hub.requests.clear()
    user.opens(HF_HUB_OFFLINE=1)
    user.opens()
    assert {request.method for request in hub.requests} == {"HEAD"}


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"HF_HUB_CACHE": "~/chosen", "HF_HOME": "~/other"}, "chosen"),
        ({"HF_HOME": "~/hf", "XDG_CACHE_HOME": "~/other"}, "hf/hub"),
        ({"HF_HOME": None, "XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": None}, ".cache/huggingface/hub"),
    ],
)
def test_the_environment_places_the_cache(user, tmp_path, env, cache):
    assert user.opens(HOME=tmp_path, **env)[0].parents[3] == tmp_path / cache


def test_files_come_from_one_commit_while_the_branch_moves(hub, user):
    def push_after(reply):
        hub.push(FILES | {"model.onnx": NEWER})
        return reply

    hub.fault("hub", "HEAD", push_after)
    user.opens(model=MODEL)
    user.opens(model=NEWER)
    user.opens(model=NEWER, HF_HUB_OFFLINE=1)


def test_a_graph_taken_in_place_of_unknown_weights_works_offline(hub, user):
    config = json.dumps({"architecture": "not_in_the_zoo"}).encode()
    hub.push({"config.json": config, "model.safetensors": b"unused", "model.onnx": MODEL})
    user.opens()
    user.opens(HF_HUB_OFFLINE=1)
    assert len(hub.ranges()) == 1


def test_external_data_is_fetched_with_its_model(hub, user, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(MODEL), path, save_as_external_data=True, location="w.data")
    graph = {"onnx/model.onnx": path.read_bytes()}
    hub.push(graph | {"onnx/w.data": (tmp_path / "w.data").read_bytes()})
    user.opens(model=path.read_bytes())
    hub.push(graph)
    assert "onnx/w.data, which onnx/model.onnx names, is missing" in user.fails()
    user.opens(model=path.read_bytes(), HF_HUB_OFFLINE=1)


def test_a_failed_update_leaves_the_old_model_usable(hub, user):
    user.opens()
    hub.push({"config.json": b"{ }", "model.onnx": NEWER})
    hub.fault("cdn", "GET", busy(503), times=99)
    assert "503" in user.fails()
    user.opens(model=MODEL, HF_HUB_OFFLINE=1)


def test_a_blob_is_shared_between_commits_unless_damaged_or_gone(hub, user):
    user.opens()
    hub.push(FILES)
    user.opens()
    assert len(hub.ranges()) == 1
    hub.push(FILES)
    user.blob.write_bytes(NEWER)
    user.opens()
    user.blob.unlink()
    user.opens()
    assert len(hub.ranges()) == 3


def test_a_damaged_ref_is_replaced(hub, user):
    user.opens()
    (user.folder / "refs/main").write_text("..")
    assert "HF_HUB_OFFLINE" in user.fails(HF_HUB_OFFLINE=1)
    user.opens()
    assert (user.folder / "refs/main").read_text() == hub.refs["main"]


def test_without_symlinks_the_snapshot_holds_the_file(hub, user):
    assert not user.opens(HF_HUB_DISABLE_SYMLINKS=1)[0].is_symlink()
    assert not user.blob.exists()
    hub.push(FILES)
    linked, _ = user.opens()
    hub.push(FILES)
    assert not user.opens(HF_HUB_DISABLE_SYMLINKS=1)[0].is_symlink()
    assert linked.read_bytes() == MODEL


def test_a_cache_that_cannot_be_written_is_named(user):
    user.home.write_text("a file where the folder should be")
    assert f"cannot write {user.home}" in user.fails()


def test_a_full_disk_is_reported_and_the_download_resumes(hub, user):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    result = user.netkiln("inspect", SOURCE, env=user.env, expect=1, preexec_fn=limit)
    assert f"cannot write {user.partial}" in result.stderr
    assert user.has_no_model()
    user.opens()
    assert hub.ranges() == [None, "bytes=5000-"]


@pytest.mark.parametrize("room", [0, 8192])
def test_a_real_full_disk_leaves_the_old_model_usable(hub, user, room):
    user.opens()
    hub.push(FILES | {"model.onnx": NEWER})
    result = on_small_disk(user.netkiln, user.home, room, "inspect", SOURCE, env=user.env)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr
    user.opens(HF_HUB_OFFLINE=1)
    user.opens(model=NEWER)
    assert not list(user.home.rglob("*.incomplete")) + list(user.home.rglob(".netkiln-*"))


# Without the hub


def test_an_unreachable_hub_is_named_without_its_password(user, dead_url):
    message = user.fails(HF_ENDPOINT=dead_url.replace("//", "//me:secret@"))
    assert f"cannot reach {dead_url}" in message
    assert "secret" not in message
    assert not user.home.exists()


def test_the_cached_copy_stands_in_with_a_note(hub, user, dead_url):
    user.opens()
    _, notes = user.opens(HF_ENDPOINT=dead_url)
    assert "cached copy" in notes and "cannot reach" in notes

    hub.requests.clear()
    hub.fault("hub", "HEAD", busy(503), times=99)
    _, notes = user.opens()
    assert "cached copy" in notes and "503" in notes
    assert len(hub.requests) == 2


def test_offline_says_what_the_cache_lacks(hub, user):
    message = user.fails(HF_HUB_OFFLINE=1)
    assert "HF_HUB_OFFLINE" in message and "model.safetensors" in message
    assert hub.requests == []
    (user.opens()[0].parent / "config.json").unlink()
    assert "went without config.json" in user.opens(HF_HUB_OFFLINE=1)[1]


def test_a_silent_hub_times_out(user):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "HF_HUB_ETAG_TIMEOUT" in user.fails(HF_ENDPOINT=url, HF_HUB_ETAG_TIMEOUT=1)


# Refusals


def test_what_is_missing_is_named(hub, user):
    assert "no such repository, or it is private" in user.fails("hf:acme/other")
    assert "no revision 'v2'" in user.fails(f"{SOURCE}@v2")
    hub.push({"config.json": b"{}"})
    assert "the repository has no model.safetensors, model.onnx" in user.fails()


def test_a_gated_repository_says_how_to_get_in(hub, user):
    hub.fault("hub", "HEAD", lambda _: Reply(403, {"X-Error-Code": "GatedRepo"}), times=2)
    assert f"accept its terms at {hub.url}/{REPO}, and set HF_TOKEN" in user.fails()
    message = user.fails(HF_TOKEN="hf_secret")
    assert "check that your token" in message and "hf_secret" not in message


@pytest.mark.parametrize("source", ["hf:tiny", "hf:acme/..", f"{SOURCE}@../x"])
def test_a_malformed_source_asks_nobody(hub, user, source):
    result = user.netkiln("inspect", source, env=user.env, expect=None)
    assert result.returncode in (1, 2) and source in result.stderr
    assert hub.requests == []


def test_a_mirror_without_redirects_or_error_codes_works(hub, user):
    hub.mirror = True
    assert "no such repository or revision" in user.fails("hf:acme/other")
    user.opens(HF_ENDPOINT=hub.url + "/")
    assert not (user.folder / ".no_exist").exists()
    user.opens(HF_HUB_OFFLINE=1)


def test_a_renamed_repository_is_followed(hub, user):
    def moved(_):
        return Reply(307, {"Location": hub.requests[-1].target.replace("/old/", "/tiny/")})

    for method in ("HEAD", "GET"):
        for name in ("config.json", "model.safetensors", "model.onnx"):
            suffix = f"/old/resolve/{hub.refs['main']}/{name}"
            hub.fault("hub", method, moved, suffix=suffix)
    user.opens(f"hf:acme/old@{hub.refs['main']}")


# Faults


def test_busy_servers_and_hang_ups_are_retried(hub, user):
    hub.fault("hub", "HEAD", lambda _: None)
    hub.fault("hub", "HEAD", busy(429), times=2)
    hub.fault("cdn", "GET", busy(502), times=4)
    user.opens()
    assert hub.ranges() == [None] * 5


@pytest.mark.parametrize(("seconds", "attempts"), [(0, 5), (3600, 1)])
def test_retries_end(hub, user, seconds, attempts):
    hub.fault("hub", "HEAD", busy(429, seconds), times=99)
    assert "HTTP 429; try again" in user.fails()
    assert len(hub.requests) == attempts


def test_a_connection_that_keeps_dropping_gets_there(hub, user):
    impatient = with_headers({"Retry-After": 0})
    hub.fault("cdn", "GET", lambda reply: replace(impatient(reply), cut=1000), times=7)
    user.opens()
    assert hub.ranges() == [None] + [f"bytes={1000 * i}-" for i in range(1, 8)]


def test_a_stalled_download_is_resumed(hub, user):
    hub.fault("cdn", "GET", lambda reply: replace(reply, cut=1000, pause=hub.release))
    user.opens(HF_HUB_DOWNLOAD_TIMEOUT=1)
    assert hub.ranges()[:2] == [None, "bytes=1000-"]


@pytest.mark.parametrize(
    ("left", "change", "ranges"),
    [
        pytest.param(MODEL, None, [], id="complete"),
        pytest.param(MODEL + b"x", None, [None], id="too long"),
        pytest.param(b"x" * 9, None, ["bytes=9-", None], id="damaged"),
        pytest.param(MODEL[:9], lambda _: Reply(200, body=MODEL), ["bytes=9-"], id="ignored"),
        pytest.param(MODEL[:9], lambda _: Reply(416), ["bytes=9-", None], id="refused"),
        pytest.param(
            MODEL[:9],
            with_headers({"Content-Range": "bytes 5-6/7"}),
            ["bytes=9-", None],
            id="misplaced",
        ),
    ],
)
def test_any_partial_file_ends_in_the_right_model(hub, user, left, change, ranges):
    user.leave_partial(left)
    if change:
        hub.fault("cdn", "GET", change)
    user.opens()
    assert hub.ranges() == ranges
    assert not user.partial.exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        pytest.param(NEWER, "does not match its checksum", id="other"),
        pytest.param(MODEL + b"x", "more than", id="longer"),
    ],
)
def test_wrong_bytes_never_enter_the_cache(hub, user, body, message):
    hub.fault("cdn", "GET", lambda reply: replace(reply, body=body))
    assert message in user.fails()
    assert user.has_no_model() and not user.partial.exists()


def test_small_files_are_checked_too(hub, user):
    suffix = f"/content/{hub.refs['main']}/config.json"
    hub.fault("hub", "GET", lambda reply: replace(reply, body=b"[]"), suffix=suffix)
    assert "config.json: the download does not match its checksum" in user.fails()
    assert list((user.folder / "blobs").iterdir()) == []


def test_an_etag_that_is_no_checksum_is_noted(hub, user):
    hub.fault("hub", "HEAD", with_headers({"X-Linked-Etag": '"5f-3a"'}), suffix="model.onnx")
    assert "no checksum for model.onnx" in user.opens()[1]


@pytest.mark.parametrize(
    ("header", "value"),
    [("X-Repo-Commit", "../.."), ("X-Linked-Etag", '"../../x"'), ("X-Repo-Commit", "a" * 39)],
)
def test_headers_that_would_become_paths_are_checked(hub, user, header, value):
    hub.fault("hub", "HEAD", with_headers({header: value}))
    assert "does not answer like a model hub" in user.fails()
    assert not user.home.exists()


def test_an_answer_for_another_commit_is_refused(hub, user):
    hub.fault("hub", "HEAD", with_headers({"X-Repo-Commit": "a" * 40}), suffix="model.onnx")
    assert f"answered for {'a' * 40}" in user.fails()


# Processes


def test_a_killed_download_is_resumed(hub, user):
    hub.fault("cdn", "GET", lambda reply: replace(reply, cut=1000, pause=hub.release))
    with user.start() as process:
        try:
            wait_until(lambda: user.partial.exists() and user.partial.stat().st_size == 1000)
        finally:
            process.kill()
    assert user.has_no_model()
    user.opens()
    assert hub.ranges() == [None, "bytes=1000-"]


def test_interrupted_updates_keep_the_old_model_and_one_partial_file(hub, user):
    user.opens()
    hub.push(FILES | {"model.onnx": NEWER})
    partial = user.folder / "blobs" / f"{etag_of('model.onnx', NEWER)}.incomplete"
    hub.fault("cdn", "GET", lambda reply: replace(reply, cut=1000, pause=hub.release), times=3)
    for size, number in ((1000, signal.SIGINT), (2000, signal.SIGKILL), (3000, signal.SIGTERM)):
        with user.start() as process:
            try:
                wait_until(lambda size=size: partial.exists() and partial.stat().st_size == size)
            finally:
                process.send_signal(number)
        assert process.returncode == -number
        user.opens(HF_HUB_OFFLINE=1)
        assert list(user.home.rglob("*.incomplete")) == [partial]
    user.opens(model=NEWER)
    assert not partial.exists()


@pytest.mark.parametrize("first_dies", [False, True])
def test_a_second_process_waits_for_the_first_or_takes_over(hub, user, first_dies):
    hub.fault("cdn", "GET", lambda reply: replace(reply, cut=1000, pause=hub.release))
    user.env["HF_HUB_DOWNLOAD_TIMEOUT"] = 600
    first = user.start()
    wait_until(lambda: user.partial.exists() and user.partial.stat().st_size == 1000)
    asked = len(hub.requests)
    second = user.start()
    wait_until(lambda: any(r.target.endswith("model.onnx") for r in hub.requests[asked:]))
    if first_dies:
        first.kill()
    else:
        hub.release.set()
    assert (first.wait(120), second.wait(120)) == (-signal.SIGKILL if first_dies else 0, 0)
    assert hub.ranges() == ([None, "bytes=1000-"] if first_dies else [None])
    assert user.blob.read_bytes() == MODEL


def test_processes_wait_for_pythons_lock_and_download_once(hub, user):
    lock_path = user.home / "hub/.locks" / user.folder.name / f"{ETAG}.lock"
    lock_path.parent.mkdir(parents=True)
    with WeakFileLock(lock_path):
        processes = [user.start() for _ in range(3)]
        wait_until(lambda: sum(r.target.endswith("model.onnx") for r in hub.requests) >= 3)
        assert hub.ranges() == []
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert hub.ranges() == [None]
    assert user.blob.read_bytes() == MODEL


def test_progress_runs_from_the_resumed_part_to_the_total(user, library, monkeypatch):
    size = ctypes.c_uint64
    progress_fn = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, size, size)

    class Options(ctypes.Structure):
        _fields_ = (
            ("struct_size", ctypes.c_size_t),
            ("arch_settings_shapes", ctypes.c_void_p * 3),
            ("batch", ctypes.c_int64),
            ("progress", progress_fn),
            ("progress_context", ctypes.c_void_p),
        )

    env = user.netkiln.environment(user.env)
    for name in set(os.environ) - set(env):
        monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    user.leave_partial(MODEL[:9])
    calls = []
    callback = progress_fn(lambda *arguments: calls.append(arguments))
    options = Options(ctypes.sizeof(Options), progress=callback, progress_context=7)
    model = ctypes.c_void_p()
    assert library.kiln_model_open(SOURCE.encode(), ctypes.byref(options), ctypes.byref(model)) == 0
    library.kiln_model_free(model)

    steps = [call[2:] for call in calls if call[:2] == (7, b"model.onnx")]
    assert steps == sorted(steps) and steps[0] == (9, len(MODEL))
    assert steps.index((len(MODEL), len(MODEL))) == len(steps) - 1


# Tokens and transports


def test_libcurl_is_needed_only_to_download(user, tmp_path):
    for name in ("libcurl.so.4", "libcurl-gnutls.so.4"):
        (tmp_path / name).touch()  # found first, and cannot be loaded
    assert "downloads need libcurl" in user.fails(LD_LIBRARY_PATH=tmp_path)
    user.opens()
    assert "cached copy" in user.opens(LD_LIBRARY_PATH=tmp_path)[1]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"HF_TOKEN": " hf_env\n", "HUGGING_FACE_HUB_TOKEN": "hf_old"}, "Bearer hf_env"),
        ({"HUGGING_FACE_HUB_TOKEN": "hf_old"}, "Bearer hf_old"),
        ({}, "Bearer hf_file"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}, None),
    ],
)
def test_only_the_hub_sees_the_token(hub, user, env, expected):
    user.home.mkdir()
    (user.home / "token").write_bytes(b"hf_file\r\n")
    user.opens(**env)
    seen = {(request.server, request.headers.get("authorization")) for request in hub.requests}
    assert seen == {("hub", expected), ("cdn", None)}


def test_a_token_of_several_lines_is_refused(hub, user):
    message = user.fails(HF_TOKEN="hf_secret\r\nX-Other: 1")
    assert "HF_TOKEN does not hold" in message and "hf_secret" not in message
    assert hub.requests == []


def test_only_http_is_spoken(hub, user, tmp_path):
    (tmp_path / "model").write_bytes(MODEL)
    assert "HF_ENDPOINT must be an http or https URL" in user.fails(HF_ENDPOINT=tmp_path.as_uri())
    local = with_headers({"Location": (tmp_path / "model").as_uri()})
    hub.fault("hub", "GET", local, suffix="model.onnx")
    assert "not http or https" in user.fails()
    assert user.has_no_model()


def test_a_redirect_loop_ends(hub, user):
    hub.fault("hub", "HEAD", lambda _: Reply(302, {"Location": "/again"}), times=99)
    assert "redirects more than 10 times" in user.fails()


def test_a_proxy_is_used(hub, user, dead_url):
    user.opens(HF_ENDPOINT=dead_url, http_proxy=hub.url)
    assert hub.requests[0].target.startswith(dead_url)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_needs_a_trusted_certificate_and_stays_encrypted(hub, user, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
    subject = "-subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    command = [*request.split(), *subject.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    names = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    user.env |= dict.fromkeys(names) | {"HF_ENDPOINT": hub.serve("hub", tls)}

    assert "set SSL_CERT_FILE" in user.fails()
    assert "not encrypted" in user.fails(SSL_CERT_FILE=certificate)
    hub.cdn_url = hub.serve("cdn", tls)
    for name in names:
        assert "cached copy" not in user.opens(**{name: certificate})[1]
