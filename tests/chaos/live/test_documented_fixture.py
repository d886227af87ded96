import re
import subprocess
import sys
from pathlib import Path

from chaos.live.fixtures import require_toxiproxy

ROOT = Path(__file__).parents[3]


def test_the_manuals_example_passes_as_printed(tmp_path):
    require_toxiproxy()
    page = (ROOT / "docs/chaos-live.md").read_text()
    (tmp_path / "conftest.py").write_text(re.search(r"`(pytest_plugins = .*?)`", page)[1])
    (tmp_path / "test_mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr
