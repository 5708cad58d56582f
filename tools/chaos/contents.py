"""What every block holds, so that any process can check any other's output."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass

KIB, MIB = 2**10, 2**20
_PIECE = 64 * KIB
_MOST_OUTPUT_BYTES = 12 * MIB


@dataclass(frozen=True)
class Contents:
    seed: int

    def partitions(self, shuffle: int) -> int:
        return random.Random(f"{self.seed}/{shuffle}").choice([1, 2, 7, 40, 300])

    def sizes(self, shuffle: int, map_id: int) -> Sequence[int]:
        chance = random.Random(f"{self.seed}/{shuffle}/{map_id}")
        count = self.partitions(shuffle)
        (largest,) = chance.choices([0, 16, 4 * KIB, _PIECE], [1, 4, 4, 3])
        sizes = [chance.choice([0, chance.randint(0, largest)]) for _ in range(count)]
        if chance.random() < 0.2:
            sizes[chance.randrange(count)] = _PIECE * chance.randint(1, 3) + chance.randint(-1, 1)
        if chance.random() < 0.05:
            sizes[chance.randrange(count)] = chance.randint(MIB, _MOST_OUTPUT_BYTES)
        return sizes

    def block(self, shuffle: int, map_id: int, partition: int, size: int) -> bytes:
        name = f"{self.seed}/{shuffle}/{map_id}/{partition}"
        return hashlib.shake_128(name.encode()).digest(size)
