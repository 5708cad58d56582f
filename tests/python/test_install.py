"""The packages, as a user gets them: in an empty environment, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tools.cache import conda_package
from tools.cluster import BIN, ROOT, run

SHUFFLE = """
import sys, shuffled_client
assert shuffled_client.__file__.startswith(sys.prefix)
with shuffled_client.local_cluster(nodes=2) as nodes:
    with nodes[0].connect() as first, nodes[1].connect() as second:
        output = first.app("etl").shuffle(0).publish(map_id=7, blocks=[b"", b"far" * 10**6])
        (block,) = second.app("etl").shuffle(0).fetch([output], partition=1)
        assert block.data == b"far" * 10**6
        print(block.map_id, len(block.data))
"""
ENGINES = """
import dask.datasets, distributed, pyspark, shuffled_client, shuffled_client.spark, shuffled_dask
import os, pandas
with shuffled_client.local_cluster(nodes=1) as nodes:
    os.environ["SHUFFLED_SOCKET"] = nodes[0].socket_path
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, **loopback):
        frame = dask.datasets.timeseries(end="2000-01-03", seed=1)
        ours, whole = (
            rows.compute().sort_values("name", kind="stable")
            for rows in (shuffled_dask.shuffle(frame, "name"), frame))
        pandas.testing.assert_frame_equal(ours, whole, check_freq=False)
        print(len(ours))
"""


@pytest.fixture
def repository(work):
    """A repository of the files as they are now, committed or not."""
    copy = work / "repository"
    listing = ["git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in run([*listing, ".gitignore", "client/python", "plugins", "proto"]).decode().split():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
        run([*git, *step])
    return copy


class Environment:
    def __init__(self, directory, python=sys.executable):
        run([python, "-m", "venv", directory])
        self.directory = directory

    def python(self, *words):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        variables |= {"PATH": f"{BIN}:/usr/bin:/bin", "CC": "false"}
        command = [self.directory / "bin" / "python", *words]
        return subprocess.check_output(command, env=variables, cwd=self.directory, text=True)

    def install(self, *requirements):
        self.python("-m", "pip", "install", "--no-compile", *requirements)


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_it_installs_and_shuffles(work, repository, way):
    environment = Environment(work / "venv")
    if way == "wheel":
        run(["pip", "wheel", "--no-deps", "--wheel-dir", work, repository / "client" / "python"])
        shutil.rmtree(repository)
        environment.install("--only-binary", ":all:", *work.glob("shuffled_client-*-none-any.whl"))
    else:
        environment.install(f"git+file://{repository}#subdirectory=client/python")
    assert environment.python("-c", SHUFFLE) == "7 3000000\n"
    assert list(environment.directory.glob("lib/*/site-packages/shuffled_client/py.typed"))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("python", ["3.10", "3.14"])
def test_it_lives_beside_the_newest_engines(work, repository, python):
    environment = Environment(work / "venv", conda_package(f"python={python}") / "bin" / "python")
    environment.install("pyspark[connect]", "dask[dataframe,distributed]", "pyarrow")
    before = set(environment.python("-m", "pip", "freeze").splitlines())
    environment.install(repository / "client" / "python", repository / "plugins" / "dask")
    assert before < set(environment.python("-m", "pip", "freeze").splitlines())
    environment.python("-m", "pip", "check")
    assert environment.python("-c", SHUFFLE) == "7 3000000\n"
    assert environment.python("-c", ENGINES) == "172800\n"
