"""The manual says what the product does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from chaos.live.host import LiveHost
from chaos.live.waiting import until
from docs import generate

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A reader repeats these until the cluster has caught up.
READS = ("job status", "job explain", "node status", "alloc logs")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)


def shows(output, expected):
    lines = (".*".join(map(re.escape, line.split("..."))) for line in expected.splitlines())
    return re.search(r"(?s:.*)".join(lines), output) is not None


def test_the_tutorial(tmp_path):
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    (tmp_path / "clock.nomad.hcl").write_text(blocks(tutorial, "hcl")[0])
    environ = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    dev = LiveHost(
        tmp_path / "dev.log", ["/bin/sh", "-c", f"exec {blocks(tutorial, 'sh')[0].splitlines()[-1]}"], environ
    )
    dev.start()
    try:
        environ["MOORAGE_ADDR"] = until("the cluster", lambda: re.search(r"ready at (\S+)", dev.log()), 120)[
            1
        ]
        steps = re.findall(
            r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(tutorial, "console")), flags=re.MULTILINE
        )
        assert len(steps) > 10

        def run(command):
            options = {"cwd": tmp_path, "env": os.environ | environ, "text": True, "timeout": 120}
            return subprocess.check_output(command, shell=True, stderr=subprocess.STDOUT, **options)

        for command, expected in steps:
            if any(read in command for read in READS):
                until(f"`{command}` to show {expected!r}", lambda c=command, e=expected: shows(run(c), e))
            else:
                assert shows(output := run(command), expected), output
    finally:
        dev.close()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                f"{path}#{anchor}"
            )


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_is_what_the_code_says():
    assert [page.name for page, text in generate.pages().items() if page.read_text() != text] == [], (
        "run `make docs`"
    )
