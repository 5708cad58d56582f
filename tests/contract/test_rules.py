"""A scenario's name begins with that of its rule."""

import re
from pathlib import Path

from tools.cluster import ROOT


def test_each_rule_has_a_scenario_and_each_scenario_a_rule():
    rules = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/client-contract.md").read_text(), re.M)
    files = set(Path(__file__).parent.glob("test_*.py")) - {Path(__file__)}
    sources = "".join(file.read_text() for file in files)
    assert rules
    assert sorted(rules) == sorted(set(re.findall(r"^def test_([a-z]+)_", sources, re.M)))
