from concurrent.futures import ThreadPoolExecutor

from chaos.live.toxiproxy_binary import find_or_build

GO = """#!/bin/sh
echo built >> "$XDG_CACHE_HOME/builds"
/bin/sleep 0.2
/bin/cp /bin/true "$GOBIN/server"
"""


def test_callers_at_one_moment_share_one_build(tmp_path, monkeypatch):
    (tmp_path / "go").write_text(GO)
    (tmp_path / "go").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: find_or_build(), range(3)))) == 1
    assert (tmp_path / "builds").read_text() == "built\n"
