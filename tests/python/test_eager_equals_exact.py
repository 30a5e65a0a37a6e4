"""Compiling changes nothing: each network, run eagerly, then saved, loaded afresh and compiled."""

import os

import numpy as np
import pytest
import seeded
import zoo_cases

# Each network once, as its lightest case.
CASES = {case.network: case for case in sorted(zoo_cases.cases(), key=lambda case: not case.heavy)}
QUICK = {"lenet5", "resnet18", "mobilenet_v1", "mobilenet_v2", "iresnet18"}


@pytest.mark.parametrize("case", CASES.values(), ids=str)
def test_exact_with_a_dynamic_batch_gives_the_bits_of_eager(netkiln, tmp_path, case):
    if case.network not in QUICK and not os.environ.get("KILN_ALL_RECORDS"):
        pytest.skip("all networks take minutes; KILN_ALL_RECORDS=1 checks it")
    x = seeded.images((2, *case.shape[1:]))
    source, *settings = case.arguments()
    eager = zoo_cases.run(netkiln, tmp_path, x, source, *settings, "--mode=eager")

    saved = tmp_path / "weights.safetensors"
    netkiln("export", source, *settings, "-o", saved)
    shape = ",".join(map(str, ("N", *x.shape[1:])))
    options = [f"--arch={case.network}", *settings, f"--shape={shape}", "--mode=exact"]
    netkiln("run", saved, tmp_path / "x.npy", *options, "-o", tmp_path / "exact.npz")
    saved.unlink()
    with np.load(tmp_path / "exact.npz") as outputs:
        assert outputs[outputs.files[0]].tobytes() == eager.tobytes()
