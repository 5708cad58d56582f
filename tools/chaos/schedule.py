"""When each fault begins and ends. The seed decides it all, though not how the load falls."""

import random
from typing import Literal, NamedTuple

Action = Literal["kill", "stop", "start", "freeze", "thaw", "kill client"]

PEER_TIMEOUT_SECONDS = 2
_FAULTS: dict[str, list[Action]] = {
    "kills": ["kill", "start"],
    "clean stops": ["stop", "start"],
    "freezes": ["freeze", "thaw"],
    "freezes that end in a kill": ["freeze", "kill", "start"],
}
# Some freezes pass unnoticed, and some outlast the heartbeat.
_MOST_SECONDS = {"kill": 1, "stop": 1, "freeze": 1.75 * PEER_TIMEOUT_SECONDS}


class Step(NamedTuple):
    at: float
    action: Action
    target: int
    # What to count it as, if it begins a fault.
    fault: str = ""


def plan(seed: int, seconds: float, faults: int, nodes: int, clients: int) -> list[Step]:
    chance = random.Random(f"{seed}/schedule")
    # A restart hides a leak, so in the second half one daemon is only ever frozen.
    spared = chance.randrange(nodes)
    healed_at = [0.0] * nodes
    steps = []
    for number in range(faults):
        at = max(seconds * (number + chance.random()) / faults, min(healed_at))
        node = chance.choice([node for node in range(nodes) if healed_at[node] <= at])
        (fault,) = chance.choices(list(_FAULTS), [4, 2, 2, 1])
        if node == spared and at > seconds / 2:
            fault = "freezes"
        for position, action in enumerate(_FAULTS[fault]):
            steps.append(Step(at, action, node, "" if position else fault))
            at += chance.uniform(0, _MOST_SECONDS.get(action, 0))
        healed_at[node] = at
        steps.append(Step(chance.uniform(0, seconds), "kill client", chance.randrange(clients)))
    return sorted(steps, key=lambda step: step.at)
