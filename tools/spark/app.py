"""A Spark driver in a process of its own, which runs jobs by name."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from tools.cluster import CommandError, uninterrupted
from tools.spark.distribution import Spark
from tools.spark.standalone import ProcessGroup

PLUGIN = {
    "spark.shuffle.manager": "org.apache.spark.shuffle.shuffled.ShuffledManager",
    "spark.plugins": "org.apache.spark.shuffle.shuffled.ShuffledPlugin",
}
LOOPBACK = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
JAVA_SOURCES = sorted((Path(__file__).parent / "java").glob("*.java"))
JOB_SECONDS = 900


class App:
    """Jobs are functions in `module` that take the session. They run in the driver's process."""

    def __init__(self, directory: Path, environment: Mapping[str, str], module: str) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-m", "tools.spark.driver", theirs.fileno(), module]
            self.driver = ProcessGroup(command, directory, environment, [theirs.fileno()])

    def submit(self, job: str, *arguments: object) -> None:
        self._connection.send((job, arguments))

    def is_done(self, within: float = 0) -> bool:
        return self._connection.poll(within)

    def result(self) -> Any:
        if not self.is_done(JOB_SECONDS):
            raise CommandError(f"the job did not end: {self.driver.log_tail()}")
        try:
            failure, value = self._connection.recv()
        except EOFError:
            raise CommandError(f"the driver exited: {self.driver.log_tail()}") from None
        if failure:
            raise CommandError(failure)
        return value

    def run(self, job: str, *arguments: object) -> Any:
        self.submit(job, *arguments)
        return self.result()

    def kill(self) -> None:
        self.driver.kill()
        self._connection.close()


@contextmanager
def spark_app(
    directory: Path,
    spark: Spark,
    settings: Mapping[str, str],
    module: str = "tools.spark.workloads",
    java_sources: Sequence[Path] = (),
    driver_socket: Path | None = None,
) -> Iterator[App]:
    """With no `driver_socket`, the driver is on a host without a daemon."""
    classes = [spark.compile([*JAVA_SOURCES, *java_sources], [spark.plugin_jar])]
    # An app that names the jar with spark.jars gets it that way only.
    jars = [] if "spark.jars" in settings else [spark.plugin_jar]
    paths = {
        name: os.pathsep.join(map(str, filter(None, [*classes, *jars, settings.get(name)])))
        for name in ("spark.driver.extraClassPath", "spark.executor.extraClassPath")
    }
    socket = {"SHUFFLED_SOCKET": str(driver_socket or directory / "no-daemon")}
    with uninterrupted():
        app = App(directory, spark.environment(directory) | socket, module)
    try:
        app.run("start", LOOPBACK | dict(settings) | paths)
        yield app
    finally:
        app.kill()
