"""Whole networks under the plan for many runs, which `run` on a single picture does not use."""

import json

import numpy as np
import pytest
import seeded
import zoo_cases


@pytest.mark.parametrize(
    ("network", "side", "kernel"),
    [
        ("resnet18", 64, "Winograd F(4x4,3x3)"),
        ("inception_v4", 107, "Winograd F(2x1,7x1)"),
        ("mobilenet_v2", 224, "fused inverted residual"),
    ],
)
def test_fast_agrees_with_exact_at_any_thread_count(netkiln, tmp_path, network, side, kernel):
    source = f"zoo:{network}"
    x = seeded.images((4, 3, side, side))
    exact = zoo_cases.run(netkiln, tmp_path, x, source, "--mode=exact")
    alone = zoo_cases.run(netkiln, tmp_path, x, source, "--threads=1")
    shared = zoo_cases.run(netkiln, tmp_path, x, source, "--threads=5")
    assert seeded.error(alone, exact) <= 1e-4
    np.testing.assert_array_equal(shared, alone)

    shape = f"--shape=4,3,{side},{side}"
    report = netkiln("bench", source, shape, "--runs=1", "--threads=1", "--profile", "--json")
    steps = json.loads(report.stdout)["profile"]["steps"]
    assert kernel in {step["kernel"] for step in steps}
    assert not any(step["reference"] for step in steps)


@pytest.mark.parametrize(("flags", "expected"), [([], True), (["--one-shot"], False)])
def test_only_a_steady_plan_transforms_weights(netkiln, flags, expected):
    source = ["zoo:resnet18", "--shape=1,3,64,64"]
    report = netkiln("bench", *source, "--runs=1", "--profile", "--json", *flags)
    steps = json.loads(report.stdout)["profile"]["steps"]
    assert any("Winograd" in step["kernel"] for step in steps) == expected
