"""Installs Spark from PyPI into the cache, and compiles jobs against it."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.cache import TOOLCHAIN, cached, conda_package, digest
from tools.cluster import ROOT, run

# The newest release of each minor version.
VERSIONS = ("3.5.10", "4.0.5", "4.1.4", "4.2.1", "4.3.0")
OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]
JAVA_17 = "openjdk=17.0.18"


@dataclass(frozen=True)
class Spark:
    version: str

    @property
    def scala(self) -> str:
        return "2.12" if self.version.startswith("3.") else "2.13"

    @property
    def plugin_jar(self) -> Path:
        series = "3.5" if self.scala == "2.12" else "4"
        return ROOT / "dist" / "spark" / f"shuffled-spark-{series}.jar"

    @property
    def home(self) -> Path:
        pip = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-cache-dir",
            "--no-compile",
            "--no-deps",
        ]
        package = f"pyspark=={self.version}"
        installed = cached(f"pyspark-{self.version}", lambda to: run([*pip, "-t", to, package]))
        return installed / "pyspark"

    @property
    def java_home(self) -> Path:
        if chosen := os.environ.get("SHUFFLED_SPARK_JAVA_HOME"):
            return Path(chosen).resolve()
        # The Arrow in Spark 3.5, and so its pandas UDFs, do not run on Java 21.
        prefix = conda_package(JAVA_17) if self.version.startswith("3.") else TOOLCHAIN
        return (prefix / "lib" / "jvm").resolve()

    def environment(self, directory: Path) -> dict[str, str]:
        """Keeps every Spark process on loopback, and away from the user's own Spark settings."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SPARK_", "PYSPARK_", "HADOOP_", "YARN_", "SHUFFLED_SOCKET"))
        }
        python_path = [self.home.parent, *(self.home / "python" / "lib").glob("py4j*.zip"), ROOT]
        python_path.append(ROOT / "client" / "python" / "src")
        return inherited | {
            "JAVA_HOME": str(self.java_home),
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join(map(str, python_path)),
            "SPARK_CONF_DIR": str(Path(__file__).parent / "conf"),
            "SPARK_DAEMON_MEMORY": "256m",
            "SPARK_HOME": str(self.home),
            "SPARK_LOCAL_DIRS": str(directory / "scratch"),
            "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_SCALA_VERSION": self.scala,
        }

    def compile(self, sources: Sequence[Path], class_path: Sequence[Path] = ()) -> Path:
        """Returns the directory of the classes."""
        jars = os.pathsep.join(map(str, [self.home / "jars" / "*", *class_path]))
        javac = [TOOLCHAIN / "bin" / "javac", "--release", 11, "-proc:none", "-cp", jars]
        name = f"classes-{self.version}-{digest(b''.join(map(Path.read_bytes, sources)))}"
        return cached(name, lambda to: run([*javac, "-d", to, *sources]))
