from tests.contract.driver import Code, Scope
from tests.contract.support import fails


def test_typed_errors_come_whole_and_after_the_good_blocks(connect, client, daemon, start, window):
    output, reader = client.publish(7, [b"good"]), connect(start(), window=window)
    fetcher = reader.fetch([output, output._replace(map_id=8, commit_id=0)])
    with fails(Code.NOT_FOUND, Scope.OUTPUT) as missing:
        fetcher.read()
    assert fetcher.blocks == [(7, 0, b"good")]
    assert (missing.value.address, missing.value.map_id) == (daemon.address, 8)
    assert "map 8" in missing.value.message
    assert missing.value.id in missing.value.message
    with fails(Code.OUT_OF_RANGE, Scope.REQUEST):
        reader.fetch([output], range(1, 2)).read()


def test_unknown_numbers_from_a_newer_daemon_are_mapped(connect, relay):
    client = connect(relay)
    output = client.publish(0, [b"x"])
    # An Error begins with its code and its scope.
    known, newer = bytes([8, Code.NOT_FOUND, 16, Scope.OUTPUT]), bytes([8, 99, 16, 99])
    relay.links[-1].on_answer = lambda data: data.replace(known, newer)
    with fails(Code.UNKNOWN, Scope.LOCAL_DAEMON):
        client.fetch([output._replace(map_id=1)]).read()
