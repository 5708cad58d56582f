"""Spark's workers, drivers and tasks share one host's devices through its daemon."""

import itertools

import pytest

from tools.cluster import BIN, ROOT, CommandError
from tools.spark.standalone import standalone

pytestmark = pytest.mark.oldest_and_newest

DISCOVERY = {
    "spark.resources.discoveryPlugin": "org.apache.spark.shuffle.shuffled.ShuffledDiscovery"
}
SCRIPT = {"spark.worker.resource.gpu.discoveryScript": ROOT / "plugins/spark/shuffled-discover"}
ONE_EACH = {"spark.executor.resource.gpu.amount": "2", "spark.task.resource.gpu.amount": "2"}


def leases(daemon):
    listed = daemon.json("lease", "list")["leases"]
    return {lease["pid"]: [device["id"] for device in lease["devices"]] for lease in listed}


@pytest.mark.parametrize("way", [DISCOVERY, SCRIPT], ids=["plugin", "script"])
def test_two_workers_with_the_same_settings_get_different_gpus(
    spark, site, start, work, way, eventually
):
    daemon = start("--resource", "gpu=0,1,2,3,4", listen=None)
    settings = {"spark.worker.resource.gpu.amount": 2, **way}
    variables = {"SHUFFLED_CTL": str(BIN / "shuffle-ctl"), "SHUFFLED_DISCOVER": "gpu=2"}
    if way is DISCOVERY:
        variables = {"SPARK_DIST_CLASSPATH": str(spark.plugin_jar)}
    with standalone(
        work, spark, [daemon.socket] * 2, settings=settings, variables=variables
    ) as master:
        held = leases(daemon)
        by_worker = sorted(held[worker.process.pid] for worker in master.workers)
        assert by_worker == [["0", "1"], ["2", "3"]]
        driver = DISCOVERY | {"spark.master": master.url, "spark.driver.resource.gpu.amount": "1"}
        with site.app(ONE_EACH | driver, plugin=False, driver_socket=daemon.socket) as app:
            assert app.run("gpus_seen") == (["4"], by_worker)
    eventually(lambda: not leases(daemon))


def test_a_driver_that_wants_more_than_there_is_does_not_start(site, start):
    daemon = start("--resource", "gpu=0", listen=None)
    settings = DISCOVERY | {"spark.master": "local", "spark.driver.resource.gpu.amount": "2"}
    with (
        pytest.raises(CommandError, match=r"lease 2 gpu for spark\.driver: 2 gpu can never"),
        site.app(settings, plugin=False, executors=0, driver_socket=daemon.socket),
    ):
        pass


def test_tasks_of_two_executors_take_turns_by_a_permit(site, start, work):
    daemon = start("--permits", "slots=1", listen=None)
    with site.app({"spark.shuffled.socket": str(daemon.socket)}, plugin=False) as app:
        assert set(app.run("take_turns", work / "marker")) == {"0", "1"}
        assert app.tally()["failed_tasks"] == 4
        assert not leases(daemon)


def overlaps(spans):
    return sum(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans))


def test_python_workers_of_two_executors_keep_to_the_limit(site, start, eventually):
    daemon = start("--permits", "gpu-python=1", listen=None)
    socket = {"spark.executorEnv.SHUFFLED_SOCKET": str(daemon.socket)}
    with site.app(socket, plugin=False) as app:
        for ending in ("leaves", "forgets", "dies"):
            spans = app.run("guarded_spans", ending)
            assert overlaps(spans) == 0
            assert len({parent for _, _, parent, _ in spans}) == 2
            assert len({pid for *_, pid in spans}) < len(spans), "no worker was reused"
            eventually(lambda: not leases(daemon), seconds=5)
        assert app.tally()["failed_tasks"] == 2

        # The workers that are reused find the new daemon, which has no limit.
        daemon.stop()
        daemon.flags = ["--permits", "gpu-python=0"]
        daemon.start()
        assert overlaps(app.run("guarded_spans")) > 0


def test_python_workers_have_a_limit_for_each_gpu(spark, site, start, work):
    permits = ("--permits", "gpu-python-0=1", "--permits", "gpu-python-1=1")
    daemon = start("--resource", "gpu=0,1", *permits, listen=None)
    settings = {"spark.worker.resource.gpu.amount": 1, **DISCOVERY}
    variables = {"SPARK_DIST_CLASSPATH": str(spark.plugin_jar)}
    with standalone(work, spark, [daemon.socket] * 2, 2, settings, variables) as master:
        shares = {
            "spark.master": master.url,
            "spark.cores.max": "4",
            "spark.executor.cores": "2",
            "spark.executor.resource.gpu.amount": "1",
            "spark.task.resource.gpu.amount": "0.5",
        }
        with site.app(shares, plugin=False) as app:
            app.run("guarded_spans")
            spans = app.run("guarded_spans")
    parents = {parent for _, _, parent, _ in spans}
    assert len(parents) == 2
    assert [overlaps([span for span in spans if span[2] == one]) for one in parents] == [0, 0]
    assert overlaps(spans) > 0
