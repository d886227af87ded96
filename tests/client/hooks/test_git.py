"""Artifacts from a real git server."""

import asyncio
import base64
import os
import socketserver
import subprocess
import threading
from types import SimpleNamespace

import pytest

from client.hooks import TaskFiles
from client.hooks.uplink import Uplink
from client.interfaces.host import TaskError
from fsm.records.job import Artifact, Group, Task
from jobspec.git_source import GitSource, read_git_source
from scheduler.feasibility.agents import needs_newer_agent


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("git") / "app").mkdir()
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.test"]
    subprocess.run([*git, "init", "-q"], check=True)
    (folder / "sub").mkdir()
    (folder / "link").symlink_to("sub")
    for word in ("old", "$(new);x"):
        (folder / "sub/word").write_text(word)
        for arguments in (["add", "."], ["commit", "-qm", word], ["tag", word]):
            subprocess.run([*git, *arguments], check=True)
    return folder


@pytest.fixture(scope="module")
def url(repository):
    class Daemon(socketserver.BaseRequestHandler):
        def handle(self):
            command = ["git", "daemon", "--inetd", "--export-all", f"--base-path={repository.parent}"]
            subprocess.run(command, stdin=self.request, stdout=self.request, check=False)

    with socketserver.TCPServer(("127.0.0.1", 0), Daemon) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"git://127.0.0.1:{server.server_address[1]}/app"
        server.shutdown()


@pytest.fixture
def place(tmp_path):
    def place(source, **fields):
        (local := tmp_path / "a/t/local").mkdir(parents=True)
        spec = Task("t", "raw_exec", artifacts=(Artifact(source, **fields),))
        assert needs_newer_agent(Group("g", (spec,)), 1)
        task = SimpleNamespace(
            task=spec, alloc_folder=str(tmp_path / "a"), interpolate=str, emit=print, downloaded=print
        )
        asyncio.run(TaskFiles(tmp_path / "cache", Uplink()).fetch(task))
        assert not list((tmp_path / "clones").iterdir())
        return local

    return place


@pytest.mark.parametrize(
    ("rest", "path", "word"),
    [
        ("", "link/word", "$(new);x"),
        ("?ref=old", "sub/word", "old"),
        ("?ref=$(new);x", "sub/word", "$(new);x"),
        ("//sub?ref=old&depth=1", "word", "old"),
    ],
)
def test_what_is_placed(place, url, rest, path, word):
    assert (place(f"git::{url}{rest}") / path).read_text() == word


def test_one_file(place, url):
    local = place(f"git::{url}//sub/word?ref=old", getter_mode="file", relative_dest="local/w")
    assert (local / "w").read_text() == "old"


def test_a_key_is_given_to_ssh(place, repository, tmp_path, monkeypatch):
    (ssh := tmp_path / "ssh").write_text(
        '#!/bin/sh\nwhile [ "$1" != -i ]; do shift; done\ngrep -qx KEY "$2" || exit 1\n'
        f"exec git upload-pack {repository}\n"
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    options = {"sshkey": base64.b64encode(b"KEY").decode(), "ref": "old"}
    assert (place("git@127.0.0.1:app", getter_options=options) / "sub/word").read_text() == "old"


@pytest.mark.parametrize(
    ("rest", "words"), [("?ref=none", "none"), ("//link", "no folder"), ("//../x", "leaves"), ("x", "git: ")]
)
def test_failures_name_their_cause(place, url, rest, words):
    with pytest.raises(TaskError, match=words):
        place(f"git::{url}{rest}")


@pytest.mark.parametrize(
    "source",
    [
        *("git::file:///srv/a", "git::/srv/a", "git::ext::true", "git::--help", "git::ssh://-v/a"),
        *("git::https://a/b?ref=--help", "git::https://a/b?depth=x", "git::https://a/b?rev=1"),
    ],
)
def test_what_git_could_take_for_more_than_a_name_is_refused(source):
    with pytest.raises(ValueError, match=r"git|ref|depth"):
        read_git_source(source, {})


def test_a_hosted_repository_needs_no_scheme():
    assert read_git_source("github.com/o/r/docs", {}) == GitSource("https://github.com/o/r.git", "docs")
