"""Each `=== title` in a .txt file here is a scenario: commands, and `-->` lines for the servers' decisions.

After every command the invariants must hold and no plan may be left to make. With REWRITE=1 the files are
rewritten to what happens; review that diff as you would code.
"""

import os
import re
from pathlib import Path

import pytest

from tests.scenarios.script import Script

SCENARIOS = [
    pytest.param(path, text, id=f"{path.stem}: {text.splitlines()[0].removeprefix('=== ')}")
    for path in sorted(Path(__file__).parent.glob("*.txt"))
    for text in re.split(r"^(?==== )", path.read_text(), flags=re.MULTILINE)[1:]
]


@pytest.mark.parametrize(("path", "expected"), SCENARIOS)
def test_scenario(path, expected):
    script, lines = Script(), []
    for line in expected.splitlines():
        if not line.startswith("-->"):
            lines.append(line)
        if line and not line.startswith(("-->", "#", "===")):
            lines += script.play(line)
    script.bench.check_replays()

    actual = "\n".join(lines) + "\n"
    if os.environ.get("REWRITE"):
        path.write_text(path.read_text().replace(expected, actual))
    assert actual == expected
