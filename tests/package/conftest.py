import os

import pytest

from tools.cluster import ROOT, run


@pytest.fixture
def as_root():
    assert os.geteuid() == 0, "./dev test package must be run as root"


@pytest.fixture(scope="session")
def packages():
    return ROOT / "dist" / "packages"


@pytest.fixture(scope="session")
def bundle(packages, tmp_path_factory):
    """The tarball, unpacked."""
    directory = tmp_path_factory.mktemp("unpacked")
    run(["tar", "-xf", *packages.glob("*.tar.gz"), "-C", directory])
    (unpacked,) = directory.iterdir()
    return unpacked
