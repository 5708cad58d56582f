"""A commit whose outcome is unknown costs at most its task, and never a row."""

from contextlib import closing

import pytest

from tests.spark.relay import Relay

pytestmark = pytest.mark.oldest_and_newest

# One task at a time, with a second attempt, in about 36 MB of execution memory.
TIGHT = {
    "spark.master": "local[1,2]",
    "spark.buffer.pageSize": "1m",
    "spark.cleaner.referenceTracking": "false",
    "spark.driver.memory": "1g",
    "spark.memory.fraction": "0.05",
}


@pytest.mark.parametrize(
    ("operators", "retries"),
    [
        ("aggregate", False),
        ("sort join", False),
        ("aggregate sort join", True),
    ],
)
def test_a_commit_is_cut_off(site, stock, daemon, stack, operators, retries):
    relay = stack.enter_context(closing(Relay(daemon)))
    settings = {
        "spark.shuffled.retryFor": "30s" if retries else "0",
        "spark.shuffled.socket": str(relay.socket),
    }
    with site.app(TIGHT | settings, executors=0) as app:
        for operator in operators.split():
            job = ("one_map_that_spills", operator)
            expected, _ = stock(*job)
            relay.cut_at(None)
            assert app.run(*job) == expected
            assert app.tally()["spilled_bytes"] > 0
            last = len(relay.commit_sizes) - 1
            assert min(relay.commit_sizes) > 100_000, "the few rows that spilled were committed"

            for lands in (False, True):
                case = operator, lands
                relay.cut_at(last, lands)
                assert app.run(*job) == expected, case
                assert relay.has_cut, case
                assert app.tally()["failed_tasks"] == (0 if retries else 1), case
