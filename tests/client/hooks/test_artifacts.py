"""Artifacts, from a real HTTP server that can break."""

import asyncio
import contextlib
import gzip
import hashlib
import io
import os
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from client.hooks import TaskFiles, archives, artifacts, downloads
from client.hooks.archives import zstd
from client.hooks.artifact_cache import ArtifactCache
from client.hooks.uplink import Uplink
from client.interfaces.host import TaskError
from fsm.records.job import Artifact, Task
from tests.support.workloads import Job

BIG = bytes(range(256)) * 1024


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, path = self.server, self.path.partition("?")[0]
        site.requests.append((self.path, dict(self.headers)))
        if path in site.redirects:
            self.send_response(302)
            self.send_header("Location", site.redirects[path])
            return self.end_headers()
        if site.status or path not in site.files:
            return self.send_error(site.status or 404)
        body = site.files[path]
        etag, start = f'"{hashlib.sha256(body).hexdigest()}"', 0
        if self.headers["If-None-Match"] == etag:
            self.send_response(304)
            return self.end_headers()
        if site.ranges and self.headers["Range"] and self.headers["If-Range"] == etag:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        self.send_response(206 if start else 200)
        for name, value in {"ETag": etag, **site.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body) - start)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        self.wfile.write(body[start:][: site.cuts.pop(0) if site.cuts else None])
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(downloads, "_RETRY_S", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        # Each of `cuts` ends one reply after so many bytes.
        site.files, site.requests, site.cuts, site.status, site.ranges = {}, [], [], 0, True
        site.redirects, site.headers = {}, {}
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield site
        site.shutdown()


@pytest.fixture
def place(site, tmp_path):
    """Places one artifact, as a new agent would, and gives the task's `local`."""

    def place(path, alloc="a1", node="cache", sharing=None, **fields):
        (local := tmp_path / alloc / "t/local").mkdir(parents=True, exist_ok=True)
        task = SimpleNamespace(
            task=Task("t", "raw_exec", artifacts=(Artifact(site.url + path, **fields),)),
            alloc_folder=str(tmp_path / alloc),
            interpolate=str,
            sharing=sharing,
            emit=lambda *_: None,
            downloaded=lambda *_: None,
        )
        asyncio.run(TaskFiles(tmp_path / node, Uplink()).fetch(task))
        return local

    return place


def tar(*members, mode="w:gz"):
    """Each is a name with its bytes, or with a type and a link's target."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as archive:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 2:
                info.type, info.linkname = rest
                archive.addfile(info)
            else:
                info.size, info.mode = len(rest[0]), 0o4777
                archive.addfile(info, io.BytesIO(rest[0]))
    return data.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return data.getvalue()


def checksum(data):
    return {"checksum": f"sha256:{hashlib.sha256(data).hexdigest()}"}


@pytest.mark.parametrize(
    ("path", "body", "fields", "lands_at"),
    [
        ("/tool", b"x", {}, "tool"),
        ("/tool", b"x", {"getter_mode": "file", "relative_dest": "local/bin/other"}, "bin/other"),
        ("/tool?filename=named", b"x", {}, "named"),
        ("/a.zip?archive=false", b"x", {}, "a.zip"),
        ("/tool.gz", gzip.compress(b"x"), {}, "tool"),
        ("/a.tar.gz", tar(("./d/f", b"x")), {}, "d/f"),
        ("/a.tar.bz2", tar(("f", b"x"), mode="w:bz2"), {"relative_dest": "local/in"}, "in/f"),
        ("/a", tar(("f", b"x"), mode="w:xz"), {"getter_options": {"archive": "tar.xz"}}, "f"),
        ("/a.tgz//v1", tar(("v1/f", b"x"), ("other", b"y")), {}, "f"),
        ("/a.tgz//*", tar(("v1/f", b"x"), ("README", b"y")), {}, "f"),
        ("/a.tgz//tool-*/bin", tar(("tool-1/bin/f", b"x"), ("tool-1/doc/f", b"y")), {}, "f"),
        ("/tool.zst", zstd.compress(b"x"), {}, "tool"),
        ("/a.tar.zst", zstd.compress(tar(("f", b"x"), ("hard", tarfile.LNKTYPE, "f"), mode="w")), {}, "hard"),
        ("/a.tgz", tar(("f", b"x"), ("soft", tarfile.SYMTYPE, "f")), {}, "soft"),
        ("/a.tgz", tar(("f", b"x"), ("hard", tarfile.LNKTYPE, "f")), {}, "hard"),
        ("/a.zip", zipped("d/f", b"x"), {}, "d/f"),
        ("/a.zip", zipped("d/f", b"x"), {"getter_mode": "file", "relative_dest": "local/one"}, "one"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_it_lands_where_the_job_says(site, place, path, body, fields, lands_at):
    site.files[path.partition("?")[0].partition("//")[0]] = body
    file = place(path, **fields) / lands_at
    assert file.read_bytes() == b"x"
    assert not file.stat().st_mode & 0o7022


@pytest.mark.parametrize("mode", ["any", "file"])
def test_an_archive_has_only_so_many_members(site, place, monkeypatch, mode):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 1)
    site.files["/a.tgz"] = tar(("f", b"x"), ("d", tarfile.DIRTYPE, ""))
    with pytest.raises(TaskError, match="more than 1 members"):
        place("/a.tgz", getter_mode=mode, relative_dest="local/a")


def test_headers_and_a_signed_query_are_sent_as_written(site, place):
    site.files["/f"] = b"x"
    place("/f?sig=a%2Fb%3D&archive=false", getter_headers={"X-Key": "k"}, getter_options={"v": "1"})
    [(path, headers)] = site.requests
    assert (path, headers["X-Key"]) == ("/f?sig=a%2Fb%3D&v=1", "k")


def test_a_redirect_is_followed_byte_for_byte_and_keeps_a_login_at_home(site, place):
    target = "/a%2Fb%3Ac/é f?sig=a%2Bb%3D&until=00%3A00"
    site.redirects = {
        "/f": "/next",
        "/next": f"http://localhost:{site.server_port}{target}".encode().decode("latin-1"),
    }
    site.files["/a%2Fb%3Ac/%C3%A9%20f"], site.headers = b"x", {"Content-Security-Policy": "p" * 20_000}
    assert (place("/f", getter_headers={"Authorization": "k"}) / "f").read_bytes() == b"x"
    assert site.requests[-1][0] == target.replace("é ", "%C3%A9%20")
    assert [headers.get("Authorization") for _, headers in site.requests] == ["k", "k", None]


PACKED = gzip.compress(BIG)


@pytest.mark.parametrize(
    ("name", "sent", "options", "wanted"),
    [
        ("f", PACKED, checksum(BIG), BIG),
        ("f", PACKED, checksum(PACKED), PACKED),
        ("f.gz", PACKED, {}, PACKED),
        ("f.gz", gzip.compress(PACKED), {}, PACKED),
    ],
    ids=["in transit", "the checksum says not", "by nature", "both"],
)
def test_compression_in_transit_is_undone_also_after_a_break(site, place, name, sent, options, wanted):
    site.files[f"/{name}"], site.headers, site.cuts = sent, {"Content-Encoding": "gzip"}, [100]
    assert (place(f"/{name}?archive=false", getter_options=options) / name).read_bytes() == wanted
    assert site.requests[-1][1]["Range"] == "bytes=100-"


SUM = hashlib.sha256(b"x").hexdigest()


@pytest.mark.parametrize(
    ("listing", "complaint"),
    [
        (f"{'0' * 64}  other\r\n{SUM} *f\r\n", ""),
        (f"{'0' * 64}  ./arm/f\n{SUM}  ./x86/f\n", ""),
        (f"-----BEGIN PGP-----\nMD5 (f) = {'0' * 32}\nSHA256 (f) = {SUM.upper()}\n", ""),
        (SUM, ""),
        (f"{'0' * 64}  f\n", "checksum is"),
        (f"{SUM}  other\n", "does not list it"),
    ],
)
def test_a_checksum_comes_from_a_published_list(site, place, listing, complaint):
    site.files |= {"/x86/f": b"x", "/SUMS": listing.encode()}
    options = {"checksum": f"file:{site.url}/SUMS"}
    if complaint:
        with pytest.raises(TaskError, match=complaint):
            place("/x86/f", getter_options=options)
    else:
        assert (place("/x86/f", getter_options=options) / "f").read_bytes() == b"x"


def test_a_link_to_anywhere_is_kept_and_never_written_through(site, place, tmp_path):
    (outside := tmp_path / "outside").write_text("untouched")
    links = [(name, tarfile.SYMTYPE, str(outside)) for name in ("kept", "replaced")]
    site.files["/a.tgz"] = tar(*links, ("replaced", b"x"))
    local = place("/a.tgz")
    assert (local / "kept").readlink() == outside and outside.read_text() == "untouched"
    assert (local / "replaced").read_bytes() == b"x"


def test_a_glob_must_name_one_folder(site, place):
    site.files["/a.tgz"] = tar(("one/f", b"x"), ("two/f", b"y"))
    with pytest.raises(TaskError, match="more than one folder"):
        place("/a.tgz//*")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on_where_it_stopped(site, place, ranges):
    site.files["/big"], site.cuts, site.ranges = BIG, [1000, 2000, 3000, 4000, 5000], ranges
    assert (place("/big", getter_options=checksum(BIG)) / "big").read_bytes() == BIG
    assert site.requests[-1][1]["Range"] == f"bytes={15000 if ranges else 5000}-"


@pytest.mark.parametrize("then", [BIG, BIG[::-1]], ids=["same", "changed"])
def test_a_new_agent_resumes_unless_the_file_has_changed(site, place, then):
    site.files["/big"], site.cuts = BIG, [1000, 0, 0, 0]
    with pytest.raises(TaskError, match="connection broke") as failure:
        place("/big")
    assert failure.value.recoverable
    site.files["/big"] = then
    assert (place("/big") / "big").read_bytes() == then
    assert site.requests[-1][1]["Range"] == "bytes=1000-"


def test_the_cache_is_checked_when_it_can_be_and_trusted_when_not(site, place):
    site.files["/f"] = b"1"
    place("/f", "a1")
    assert (place("/f", "a2") / "f").read_bytes() == b"1" and "If-None-Match" in site.requests[-1][1]
    site.files["/f"] = b"2"
    assert (place("/f", "a3") / "f").read_bytes() == b"2"
    site.status = 503
    assert (place("/f", "a4") / "f").read_bytes() == b"2"
    with pytest.raises(TaskError, match="503"):
        place("/f", "a5", getter_headers={"Authorization": "another's"})
    site.status = 403
    with pytest.raises(TaskError, match="403"):
        place("/f", "a6")


def test_neither_a_restart_nor_a_known_checksum_needs_the_network(site, place):
    site.files["/f"] = b"1"
    (place("/f", getter_options=checksum(b"1")) / "f").write_text("the task's own")
    assert (place("/f", getter_options=checksum(b"1")) / "f").read_text() == "the task's own"
    assert (place("/f", "a2", getter_options=checksum(b"1")) / "f").read_bytes() == b"1"
    assert len(site.requests) == 1


def test_the_cache_drops_what_was_used_longest_ago(site, place, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_CACHE_BYTES", len(BIG) * 3 // 2)
    site.files |= {"/old": BIG, "/new": BIG[::-1]}
    place("/old", "a1")
    for entry in tmp_path.glob("cache/*/*"):
        os.utime(entry, (0, 0))
    place("/new", "a2")
    assert [file.read_bytes() for file in tmp_path.glob("cache/*/*/whole")] == [BIG[::-1]]


@pytest.mark.parametrize(
    ("body", "fields", "complaint"),
    [
        (tar(("f", b"x")), {"getter_options": checksum(b"other")}, "checksum is"),
        (b"not an archive", {}, "not a readable tgz"),
        (tar(("f", BIG + os.urandom(9999)))[:-5000], {}, "not a readable tgz"),
        (tar(("../../../outside", b"x")), {}, "leaves the task's folder"),
        (tar(("l", tarfile.SYMTYPE, "../../.."), ("l/outside", b"x")), {}, "is not followed"),
        (tar(("l", tarfile.SYMTYPE, "."), ("l/f", b"x")), {}, "is not followed"),
        (tar(("h", tarfile.LNKTYPE, "../../../outside")), {}, "not a readable tgz"),
        (tar(("pipe", tarfile.FIFOTYPE, "")), {}, "a device or a pipe"),
        (tar(("private/template-0", b"x")), {"relative_dest": "."}, "the agent's own"),
        (tar(("f", b"x")), {"relative_dest": "../sibling"}, "leaves the task's folder"),
        (tar(("f", b"x"), ("g", b"y")), {"getter_mode": "file", "relative_dest": "local/f"}, "this has 2"),
        (tar(("f", b"x")), {"getter_options": {"archive": "tar.zst"}}, "not a readable tar.zst"),
        (tar(("f", b"x")), {"getter_options": {"archive": "rar"}}, "not supported"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_one_fails_by_name_and_writes_nothing_outside(site, place, tmp_path, body, fields, complaint):
    site.files["/a.tgz"] = body
    with pytest.raises(TaskError, match=complaint) as failure:
        place("/a.tgz?token=s3cret", **fields)
    assert "s3cret" not in str(failure.value)
    assert sorted(os.listdir(tmp_path)) == ["a1", "cache"] and os.listdir(tmp_path / "a1") == ["t"]


@pytest.mark.parametrize("rest", ["999999/f", "x/f", "/"])
def test_a_url_that_names_no_file_fails_by_name(site, place, rest):
    site.files["/"] = b"x"
    with pytest.raises(TaskError, match="URL"):
        place(rest)


def test_an_archive_may_not_fill_the_disk(site, place, monkeypatch):
    monkeypatch.setattr(artifacts, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=0)))
    site.files["/a.tgz"] = tar(("zeros", bytes(1 << 20)))
    with pytest.raises(TaskError, match="does not fit"):
        place("/a.tgz")


def test_a_task_runs_its_artifact_and_renders_a_template_from_it(site):
    site.files["/t.tgz"] = tar(("run", b"#!/bin/sh\ncat local/out"), ("in", b'{{ env "NOMAD_JOB_ID" }}'))
    files = f"""
        artifact {{ source = "{site.url}/${{NOMAD_TASK_NAME}}.tgz" }}
        template {{
          source = "${{NOMAD_TASK_DIR}}/in"
          destination = "local/out"
        }}"""
    with LiveCluster() as cluster:
        job = Job(cluster, "fetched", "raw_exec", 'command = "local/run"', task=files, kind="batch")
        assert job.wait("complete").output() == "fetched"


class OneSibling:
    def __init__(self, folder):
        self._cache = ArtifactCache(folder)

    async def obtain(self, wanted):
        if copy := await self._cache.describe(wanted.key):
            with contextlib.suppress(ValueError):
                await wanted.take(copy, self._cache.read(wanted.key))
                if wanted.is_settled(fresh=False):
                    return
        await wanted.fetch(wanted.advanced)


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize("is_spoilt", [True, False])
def test_a_siblings_copy_is_checked(site, place, tmp_path, has_checksum, is_spoilt):
    site.files["/big"] = BIG
    fields = {"getter_options": checksum(BIG)} if has_checksum else {}
    place("/big", sharing=(sibling := OneSibling(tmp_path / "cache")), **fields)
    if is_spoilt:
        next(tmp_path.glob("cache/*/*/whole")).write_bytes(BIG[::-1])
    assert (place("/big", "a2", "other", sibling, **fields) / "big").read_bytes() == BIG
    asked = ["If-None-Match" in headers for _, headers in site.requests[1:]]
    assert asked == ([False] if is_spoilt else [] if has_checksum else [True])


def test_a_node_with_no_uplink_gets_its_work_and_its_artifact_from_a_sibling(site):
    site.files["/big"] = BIG
    any_site = 'initial_join_token_site = "*"'
    with LiveCluster(nodes=0, proxied=True, secure=True, server_config=any_site) as cluster:
        cut, relay = (cluster.add_node(site="shop", wait=False) for _ in range(2))
        cluster.wait_ready()
        until("the siblings to meet", lambda: "is in reach" in cut.log())
        cluster.links.cut(cut.name, ["server1"])
        until("the relay", lambda: cluster.node_row(cut)["Moorage"]["RelayedBy"] == relay.name)
        artifact = f'artifact {{\n source = "{site.url}/big"\n}}'
        config = 'command = "/bin/sleep"\n args = ["600"]'
        Job(cluster, "everywhere", "raw_exec", config, task=artifact, kind="system", policy="")
        cluster.wait_running("everywhere", 2)
        assert len(site.requests) == 1
