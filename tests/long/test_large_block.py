"""What takes too much disk for every run."""

import subprocess

SIZE = 2**32 + 12345


def test_a_block_beyond_4_gib_comes_back_whole_after_a_restart(start, get, work):
    source, reader = start(), start()
    file = work / "block"
    with file.open("wb") as sparse:
        for offset in (0, 2**31 - 4, 2**32 - 4, SIZE - 8):
            sparse.seek(offset)
            sparse.write(offset.to_bytes(7) + b"!")
    output = source.json("put", "--app", "etl", "--shuffle", 0, "--map", 0, file)
    assert output["size"] == SIZE
    assert source.stop() == 0
    source.start()
    words = reader.command(*get(), "--from", source.address)
    with subprocess.Popen(words, stdout=subprocess.PIPE) as fetch:
        assert subprocess.run(["cmp", "-", file], stdin=fetch.stdout, check=False).returncode == 0
    assert fetch.returncode == 0
