"""Spark's own ShuffleSuite, from its published test jar."""

import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tools.cache import maven_artifacts
from tools.spark.app import LOOPBACK, PLUGIN
from tools.spark.standalone import ProcessGroup

pytestmark = pytest.mark.oldest_and_newest

EXCLUDED = {
    "SPARK-3426": "It expects the shuffle to leave files in Spark's own directories.",
    "SPARK-4085": "It deletes a stock shuffle file, and expects one to be there.",
    "cannot find its local shuffle file": "It deletes a stock shuffle file too.",
    "SPARK-36206": "It damages a stock shuffle file, and expects Spark's diagnosis of that.",
}
# Maven Central has no test jar for 3.5.10.
TEST_JAR_VERSIONS = {"3.5.10": "3.5.9"}
SCALATEST = "3.2.19"
SCALATEST_MODULES = ["core", "funsuite", "matchers-core", "mustmatchers", "shouldmatchers"]


def suite_jars(spark):
    version = TEST_JAR_VERSIONS.get(spark.version, spark.version)
    coordinates = [
        f"org.apache.spark:spark-core_{spark.scala}:{version}:jar:tests",
        f"org.scalactic:scalactic_{spark.scala}:{SCALATEST}",
        f"org.scalatest:scalatest-compatible:{SCALATEST}",
        *(
            f"org.scalatest:scalatest-{name}_{spark.scala}:{SCALATEST}"
            for name in SCALATEST_MODULES
        ),
    ]
    return sorted(maven_artifacts("shuffle-suite", coordinates).glob("*.jar"))


def test_shuffle_suite(spark, daemon, work):
    jars = suite_jars(spark)
    classes = spark.compile([Path(__file__).parent / "suite" / "ShuffledSuite.java"], jars)
    class_path = os.pathsep.join(map(str, [classes, spark.plugin_jar, *jars]))
    settings = {
        **LOOPBACK,
        **PLUGIN,
        "spark.executor.extraClassPath": class_path,
        "spark.master.rest.enabled": "false",
        "spark.shuffled.socket": daemon.socket,
        "spark.test.home": work / "home",
        "java.io.tmpdir": work,
    }
    # Its clusters keep their work under the home, and look for jars where a source tree has them.
    target = work / "home" / "assembly" / "target" / f"scala-{spark.scala}"
    target.mkdir(parents=True)
    (target / "jars").symlink_to(spark.home / "jars")
    options = " ".join(f"-D{name}={value}" for name, value in settings.items())
    submit = [spark.home / "bin" / "spark-submit", "--driver-java-options", options]
    program = ["--driver-class-path", class_path, "--class", "ShuffledSuite", "spark-internal"]
    suite = ProcessGroup([*submit, *program, work, *EXCLUDED], work, spark.environment(work))
    try:
        os.waitid(os.P_PID, suite.process.pid, os.WEXITED | os.WNOWAIT)
    finally:
        suite.kill()

    assert suite.process.returncode == 0, suite.log.read_text()[-30_000:]
    report = ElementTree.parse(work / "TEST-ShuffledSuite.xml").getroot()
    assert int(report.get("tests")) >= 15
    assert (report.get("failures"), report.get("errors")) == ("0", "0")
    assert daemon.json("status")["traffic"]["published_bytes"] > 0
