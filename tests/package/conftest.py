"""netkiln as `cmake --install` leaves it."""

import os

import pytest
from installed import Installation, run


@pytest.fixture(scope="session")
def installation(build_dir, tmp_path_factory):
    """It is moved after it was installed, so that nothing can rest on the prefix."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build_dir, env=os.environ | {"DESTDIR": str(folder / "staged")})
    (command,) = (folder / "staged").glob("**/bin/netkiln")
    return Installation(command.parents[1].rename(folder / "moved"))
