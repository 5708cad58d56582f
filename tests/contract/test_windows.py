from tests.contract.support import LARGE, noise, restart


def traffic(daemon):
    counts = daemon.json("status")["traffic"]
    return counts["window_bytes"], counts["inline_bytes"]


def test_window_carries_the_bytes_on_each_connection(client, daemon):
    for map_id in range(2):
        if map_id:
            restart(daemon)
        assert client.fetch([client.publish(map_id, [LARGE])]).read() == [LARGE]
        assert traffic(daemon)[0] >= 2 * len(LARGE) - (64 << 10)
        assert daemon.json("status")["open"]["windows"] == 1


def test_window_carries_a_small_output_in_one_message(client, daemon):
    client.publish(0, [b"before"])
    before, block = traffic(daemon), noise(256 << 10)
    writer = client.start(1)
    writer.write(0, block)
    assert daemon.json("status")["open"]["publishes"] == 0
    output = writer.commit()
    assert traffic(daemon) == (before[0] + len(block), before[1])
    assert client.fetch([output]).read() == [block]


def test_inline_when_there_is_no_window_to_be_had(connect, daemon, relay):
    relay.window_socket.unlink()
    client = connect(relay)
    assert client.fetch([client.publish(0, [LARGE])]).read() == [LARGE]
    assert traffic(daemon) == (0, 2 * len(LARGE))


def test_inline_when_other_calls_hold_the_window(connect, daemon):
    client, blocks = connect(daemon, window=256 << 10), [noise(90_000 + n) for n in range(6)]
    output = client.publish(0, blocks)
    before = traffic(daemon)
    fetchers, writer = [client.fetch([output], range(6)) for _ in range(6)], client.start(1, 6)
    for partition, block in enumerate(blocks):
        for fetcher in fetchers[1:]:
            fetcher.read(chunks=1)
        writer.write(partition, block)
    fetchers.append(client.fetch([writer.commit()], range(6)))
    assert all(fetcher.read() == blocks for fetcher in reversed(fetchers))
    assert all(now > then for now, then in zip(traffic(daemon), before, strict=True))


def test_regions_go_back_when_a_call_is_dropped(client, daemon, eventually):
    output = client.publish(0, [LARGE])
    for turn in range(6):
        fetcher, writer = client.fetch([output]), client.start(1)
        fetcher.read(chunks=1 + turn % 2)
        writer.write(0, noise(200_000))
        fetcher.close()
        writer.close()
    eventually(lambda: (now := daemon.json("status")["open"])["fetches"] == now["publishes"] == 0)
    window_bytes, inline_bytes = traffic(daemon)
    assert client.fetch([output]).read() == [LARGE]
    assert traffic(daemon) == (window_bytes + len(LARGE), inline_bytes)
