"""Spark's workers, drivers and tasks share one host's devices through its daemon."""

import pytest

from tools.cluster import BIN, ROOT, CommandError
from tools.spark.distribution import NEWEST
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


@pytest.mark.parametrize(
    "way",
    [
        pytest.param(DISCOVERY, id="plugin", marks=pytest.mark.quick(NEWEST)),
        pytest.param(SCRIPT, id="script"),
    ],
)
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
