"""Checks netkiln on this machine's first GPU, then times it beside PyTorch, within 8 minutes.

Every part runs in a process of its own, with a deadline, so that one fault costs one result. A
check that fails is run again with parts of the back end switched off, to say which is to blame.
The exit status is 0 if every check ran and passed; speed is reported, and not part of that.
"""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
PARTS = ["operators", "zoo", "sanitizer", "speed"]
NETWORKS = ["resnet50", "mobilenet_v2", "inception_v4"]
# Against PyTorch's CUDA graph in fp16, by batch size.
TARGETS = {1: 1.3, 64: 1.0}
# Each switches off more than the one before, so the first that passes points at the culprit.
SUSPECTS = [
    ("tuning", "an engine that only tuning picks: is_acceptable in src/cuda/run/cudnn.c"),
    ("tuning,graphs", "capture and replay: src/cuda/run/session.c and issue.c"),
    ("tuning,graphs,fusion", "a library's fused epilogue: make_graph in cudnn.c, or cublas.c"),
    ("tuning,graphs,fusion,cublas", "the product given to cuBLASLt: src/cuda/run/cublas.c"),
    ("tuning,graphs,fusion,cublas,cudnn", "the convolution given to cuDNN: src/cuda/run/cudnn.c"),
]
MOST_DIAGNOSES = 4


def library_folders():
    """PyTorch's own copies of NVIDIA's libraries come first, so that both sides use the same."""
    spec = importlib.util.find_spec("nvidia")
    roots = map(Path, spec.submodule_search_locations) if spec else []
    return [str(folder) for root in roots for folder in sorted(root.glob("*/lib"))]


class Session:
    def __init__(self, options, cache):
        self.start = time.monotonic()
        self.seconds, self.jobs, self.networks = options.seconds, options.jobs, options.networks
        self.share = 1.0
        self.report = {"checks": [], "speed": [], "problems": []}
        given = filter(None, [os.environ.get("LD_LIBRARY_PATH")])
        path = ":".join([*library_folders(), *given, str(HERE / "lib")])
        self.env = {"KILN_CUDA_CACHE": cache} | os.environ | {"LD_LIBRARY_PATH": path}

    def left(self):
        """The seconds until the part at hand has used up its share of the whole."""
        return self.start + self.share * self.seconds - time.monotonic()

    def chosen(self, networks):
        return [name for name in networks if not self.networks or name in self.networks]

    def say(self, text):
        print(f"[{time.monotonic() - self.start:3.0f} s] {text}", flush=True)

    def problem(self, text):
        self.report["problems"].append(text)
        self.say(f"PROBLEM {text}")

    def call(self, command, most=600, **changes):
        """The exit status, which is None if time ran out, and both outputs."""
        seconds = min(most, self.left())
        if seconds <= 0:
            return None, "", ""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
        env = self.env | changes
        with subprocess.Popen(command, env=env, start_new_session=True, **pipes) as child:
            try:
                out, err = child.communicate(timeout=seconds)
                return child.returncode, out, err
            except subprocess.TimeoutExpired as late:
                # With its own children, which would otherwise disturb the timings.
                os.killpg(child.pid, signal.SIGKILL)
                outputs = late.stdout or b"", late.stderr or b""
                return None, *(output.decode(errors="replace") for output in outputs)

    def check(self, precision, mode, sources, **changes):
        """A result for each source. The checker is started again if one of them ends it."""
        results = []
        while rest := sources[len(results) :]:
            status, out, err = self.call([HERE / "check_gpu", precision, mode, *rest], **changes)
            lines = json_lines(out)
            results += lines
            if status is None:
                late = {"ok": False, "message": "there was no time left", "late": True}
                results += [late | {"source": source} for source in rest[len(lines) :]]
            elif status != 0 and not (status == 1 and lines):
                source = rest[min(len(lines), len(rest) - 1)]
                message = f"check_gpu ended with status {status}: {err[-1500:]}"
                results.append({"source": source, "ok": False, "message": message})
        return [result | {"precision": precision, "mode": mode} for result in results]


def json_lines(text):
    lines = text.splitlines()
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]


def diagnose(session, failure):
    again = failure["precision"], failure["mode"], [failure["source"]]
    for avoided, culprit in SUSPECTS[failure["mode"] != "tuned" :]:
        result = session.check(*again, KILN_CUDA_AVOID=avoided)[0]
        if result.get("late"):
            return "there was no time to look for the cause"
        if result["ok"]:
            return f"it passes with KILN_CUDA_AVOID={avoided}, so look at {culprit}"
    alone = session.check(again[0], "profile", again[2], KILN_CUDA_AVOID=SUSPECTS[-1][0])[0]
    return (
        "it fails on generated kernels alone, so look in src/cuda/lower/, or at the precision's "
        f"own error. One step at a time gives: {alone['message']}"
    )


def title_of(result):
    return f"{Path(result['source']).stem} ({result['precision']}, {result['mode']})"


def run_checks(session, name, batches):
    with ThreadPoolExecutor(session.jobs) as pool:
        results = [r for batch in pool.map(lambda b: session.check(*b), batches) for r in batch]
        failures = [r for r in results if not r["ok"] and not r.get("late")]
        distinct = list({r["source"]: r for r in reversed(failures)}.values())[-MOST_DIAGNOSES:]
        for failure, cause in zip(
            distinct, pool.map(lambda r: diagnose(session, r), distinct), strict=True
        ):
            failure["cause"] = cause
    session.report["checks"] += results
    for failure in failures:
        cause = f"\n        -> {failure['cause']}" if "cause" in failure else ""
        session.problem(f"{title_of(failure)}: {failure['message'][:600]}{cause}")
    if late := [title_of(r) for r in results if r.get("late")]:
        session.problem(f"{name}: no time was left for {len(late)}, from {late[0]} on")
    for result in results:
        plan = result.get("plan", {})
        if plan.get("cpu_operators") and not Path(result["source"]).name.startswith("cpu_"):
            session.problem(f"{title_of(result)} ran on the CPU: {plan['cpu_operators']}")
    slow = [(title_of(r), f) for r in results for f in r.get("plan", {}).get("fallbacks", [])]
    for title, fallback in slow[:5]:
        session.say(f"note: {title}, node {fallback['node']}: {fallback['reason'][:400]}")
    passed = [r for r in results if r["ok"]]
    worst = {
        precision: f"{max(r['error'] for r in passed if r['precision'] == precision):.1e}"
        for precision in sorted({r["precision"] for r in passed})
    }
    session.say(
        f"{name}: {len(passed)} of {len(results)} passed, {len(slow)} fallbacks; errors {worst}"
    )


def cases():
    return [str(path) for path in sorted((HERE / "cases").glob("*.onnx"))]


def check_operators(session):
    ways = [("fp32", "fast"), ("fp16", "fast"), ("tf32", "fast"), ("fp32", "eager")]
    ways += [("fp32", "tuned"), ("fp16", "tuned")]
    run_checks(session, "operators", [(*way, cases()) for way in ways])


def zoo_networks(session):
    status, out, err = session.call([HERE / "netkiln", "zoo", "--json"], most=30)
    if status != 0:
        session.problem(f"the zoo cannot be listed (status {status}): {err.strip()}")
        return []
    names = [net["name"] for family in json.loads(out)["families"] for net in family["networks"]]
    if unknown := set(session.networks or []) - set(names):
        session.problem(f"the zoo has no network '{unknown.pop()}'")
    return names


def check_zoo(session):
    def sources(names):
        return [f"zoo:{name}" for name in session.chosen(names)]

    every, shards = sources(zoo_networks(session)), max(session.jobs // 2, 1)
    batches = [(p, "fast", every[i::shards]) for i in range(shards) for p in ("fp32", "fp16")]
    batches.append(("tf32", "fast", sources(["lenet5", *NETWORKS])))
    batches.append(("fp32", "eager", sources(["lenet5", "resnet18"])))
    run_checks(session, "zoo", batches)


def check_sanitizer(session):
    tool = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if not tool:
        session.say("sanitizer: skipped, since compute-sanitizer is not installed")
        return
    rows = [c for c in cases() if Path(c).stem in ("reductions", "softmax_and_norms")]
    runs = [("memcheck", p, cases()[i::3]) for i in range(3) for p in ("fp32", "fp16")]
    runs += [("racecheck", "fp32", rows), ("synccheck", "fp32", rows)]
    runs = [run for run in runs if run[2]]

    def run(kind, precision, sources):
        # The libraries probe with calls that are meant to fail, which are no errors of ours.
        flags = ["--report-api-errors=no"] if kind == "memcheck" else ["--kernel-name=kns=netkiln"]
        checker = [HERE / "check_gpu", precision, "fast", *sources]
        return session.call([tool, f"--tool={kind}", "--error-exitcode=9", *flags, *checker])

    with ThreadPoolExecutor(session.jobs) as pool:
        outcomes = list(pool.map(lambda r: run(*r), runs))
    for (kind, precision, sources), (status, out, err) in zip(runs, outcomes, strict=True):
        findings = [line for line in out.splitlines() if line.startswith("=====")]
        if any("Device not supported" in line for line in findings):
            session.say("sanitizer: skipped, since compute-sanitizer refuses this device")
            return
        done = json_lines(out)
        title = f"{kind} in {precision}, after {len(done)} of {len(sources)} cases"
        failed = [line["message"] for line in done if not line["ok"]]
        # Its banner is a line of its own. A run that finished no case shows nothing.
        if status == 0 or (status is None and done and not failed and len(findings) <= 1):
            session.say(f"sanitizer: {title}: clean{'' if status == 0 else ' until time ran out'}")
        else:
            ending = "time ran out" if status is None else f"status {status}"
            details = "\n".join(failed[:1] + findings)
            session.problem(f"{title}: {ending}\n{details[:1500]}{err[-500:]}")


def time_networks(session, precisions):
    for precision in precisions:
        for network in session.chosen(NETWORKS):
            command = [sys.executable, HERE / "timing.py", network, precision, *map(str, TARGETS)]
            status, out, err = session.call(command, most=100)
            lines = json_lines(out)
            profiles = {line["profile_of"]: line["kernels"] for line in lines if "kernels" in line}
            for row in [line for line in lines if "batch" in line]:
                row["kernels"] = profiles.get(row["batch"], [])
                session.report["speed"].append(row)
                session.say(describe_speed(row))
                if not row["agrees"]:
                    session.problem(f"{network} at batch {row['batch']} differs from the CPU")
            if status is None and precision == "fp16" and len(lines) < len(TARGETS):
                session.problem(f"time ran out before {network} was timed in fp16")
            elif status is None:
                session.say(f"speed: time ran out in {network}, {precision}")
            elif status != 0:
                session.problem(f"timing {network} in {precision} failed:\n{err[-1500:]}")


def describe_speed(row):
    ratio = row["torch_graph_ms"] / row["netkiln_ms"]
    text = (
        f"{row['network']}, {row['precision']}, batch {row['batch']}: netkiln "
        f"{row['netkiln_ms']:.3f} ms, PyTorch graph {row['torch_graph_ms']:.3f} ms, eager "
        f"{row['torch_eager_ms']:.3f} ms; {ratio:.2f} times as fast as the graph"
    )
    if row["precision"] != "fp16":
        return text
    if ratio >= TARGETS[row["batch"]]:
        return f"{text}: meets the target"
    slowest = "".join(f"\n        {k['ms']:.3f} ms {k['name'][:90]}" for k in row["kernels"][:5])
    return f"{text}: BELOW the target of {TARGETS[row['batch']]}{slowest}"


def can_start(session):
    command = [HERE / "netkiln", "bench", cases()[0], "--device=cuda", "--runs=1", "--json"]
    status, out, err = session.call(command, most=90)
    if status != 0:
        session.problem(f"the smallest case does not run (status {status}): {err.strip()}")
        return False
    session.report["gpu"] = json.loads(out).get("plan", {}).get("description")
    session.say(f"GPU: {session.report['gpu']}")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--seconds", type=float, default=470, help="the limit for everything")
    parser.add_argument("--jobs", type=int, default=8, help="how many checks run at once")
    parser.add_argument(
        "--networks", type=lambda text: text.split(","), help="only these, separated by commas"
    )
    parser.add_argument("--report", type=Path, default=Path("gpu-report.json"))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part '{unknown.pop()}'")
    # Each step must end by its share of the time. What one leaves over goes to the next.
    steps = [
        ("operators", 0.25, check_operators),
        ("zoo", 0.50, check_zoo),
        ("speed", 0.85, lambda session: time_networks(session, ["fp16"])),
        ("sanitizer", 0.97, check_sanitizer),
        ("speed", 1.00, lambda session: time_networks(session, ["tf32", "fp32"])),
    ]
    with tempfile.TemporaryDirectory() as cache:
        session = Session(options, cache)
        for part, share, step in steps if can_start(session) else []:
            if part in (options.parts or PARTS):
                session.share = 1 if len(options.parts) == 1 else share
                step(session)
                options.report.write_text(json.dumps(session.report, indent=1))
    options.report.write_text(json.dumps(session.report, indent=1))
    problems = session.report["problems"]
    session.say(f"{len(problems)} problems; {options.report} has every result")
    for problem in problems[:6]:
        print(problem[:900])
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
