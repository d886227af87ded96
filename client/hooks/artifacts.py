"""A task's artifacts. Each is placed once in an allocation's life, so a restart needs no network."""

import asyncio
import contextlib
import re
import shutil
from collections.abc import Callable
from functools import partial
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

from yarl import URL

from client.hooks import archives
from client.hooks.archives import ArchiveError, Unpacker
from client.hooks.checksums import find_checksum
from client.hooks.downloads import SPARE_DISK_BYTES, Downloads
from client.hooks.git import Clones
from client.hooks.http_get import DownloadError, Request, url_as_written
from client.hooks.sandbox import KEEP_OWNER, Names, Owner, Sandbox
from client.interfaces.host import TaskError, TaskHandle
from client.supervisor.spawn import SpawnError, find_account
from fsm.records.job import Artifact
from jobspec.errors import printable
from jobspec.git_source import is_git, read_git_source

_CHECKSUM = re.compile(r"(md5|sha1|sha256|sha512):[0-9a-fA-F]+|file:(?i:https?)://.+")
_MAX_CHECKSUM_FILE_BYTES = 16 << 20
# These are for the node. Any other option is passed on in the query.
_OWN_OPTIONS = ("archive", "checksum", "filename")
_NOT_A_URL = "its source is not an http:// or https:// URL"
_FAILED = "Failed Artifact Download"


class _Source(NamedTuple):
    request: Request
    file_name: str
    # Empty if it is not to be unpacked.
    archive_kind: str
    # From `//` in the URL's path: the one folder of the archive that is wanted.
    folder_within: str


async def place_artifacts(task: TaskHandle, downloads: Downloads, clones: Clones) -> None:
    sandbox, announced = Sandbox(task.alloc_folder, task.task.name), False
    say = partial(task.emit, "Task Setup")
    for number, artifact in enumerate(task.task.artifacts):
        if sandbox.exists(note := _note(task, sandbox, number)):
            continue
        if not announced:
            task.emit("Downloading Artifacts", "Client is downloading artifacts")
            announced = True
        name = f"number {number + 1}"
        try:
            if is_git(task.interpolate(artifact.getter_source)):
                await _place_clone(task, sandbox, artifact, clones, str(number))
            else:
                try:
                    source = _read_source(task, artifact)
                except ValueError:
                    raise ArchiveError(_NOT_A_URL) from None
                name = f"{source.request.url.name} from {source.request.url.host}"
                request = await _with_listed_checksum(source.request, downloads, say)
                advanced = partial(task.downloaded, str(number))
                with await downloads.open(request, say, advanced, task.sharing) as file:
                    await _unpack(task, sandbox, artifact, source, file)
            await asyncio.to_thread(sandbox.write, note, (), 0o600)
        except (DownloadError, ArchiveError, SpawnError, OSError) as error:
            recoverable = isinstance(error, DownloadError) or getattr(error, "errno", None) is not None
            raise TaskError(
                printable(f"The artifact {name} failed: {error}"),
                recoverable=recoverable,
                transient=isinstance(error, DownloadError) and error.transient,
                event=_FAILED,
            ) from None


def _note(task: TaskHandle, sandbox: Sandbox, number: int) -> Names:
    """Says that an artifact is in place. A reboot empties `secrets/`, and must take the note with it."""
    secrets = (task.task.name, "secrets")
    with contextlib.suppress(OSError):
        if sandbox.locate(task.interpolate(task.task.artifacts[number].relative_dest))[:2] == secrets:
            return (*secrets, f".artifact-{number}")
    return sandbox.private(f"artifact-{number}")


def _read_source(task: TaskHandle, artifact: Artifact) -> _Source:
    """Raises ValueError if it is not a URL."""
    given = url_as_written(task.interpolate(artifact.getter_source))
    if given.scheme.lower() not in ("http", "https") or not given.host or not given.port:
        raise ArchiveError(_NOT_A_URL)
    options = {name: task.interpolate(value) for name, value in artifact.getter_options.items()}
    own = {name: options.pop(name, given.query.get(name, "")) for name in _OWN_OPTIONS}
    if (checksum := own["checksum"].strip()) and not _CHECKSUM.fullmatch(checksum):
        raise ArchiveError('its checksum is not of the form "sha256:HEX" or "file:URL"')
    path, _, folder_within = given.raw_path.partition("//")
    query = [part for part in given.raw_query_string.split("&") if part.partition("=")[0] not in _OWN_OPTIONS]
    query_string = "&".join(filter(None, [*query, URL().with_query(options).raw_query_string]))
    url = URL.build(
        scheme=given.scheme.lower(),
        authority=given.raw_authority,
        path=path,
        query_string=query_string,
        encoded=True,
    )
    kind = own["archive"] or next((kind for kind in archives.KINDS if url.name.endswith(f".{kind}")), "")
    kind = "" if kind.lower() in ("false", "0") else kind
    headers = {name: task.interpolate(value) for name, value in artifact.getter_headers.items()}
    file_name = own["filename"] or url.name.removesuffix(f".{kind}")
    request = Request(url, headers, checksum, artifact.getter_insecure)
    return _Source(request, file_name, kind, unquote(folder_within))


async def _with_listed_checksum(
    request: Request, downloads: Downloads, say: Callable[[str], None]
) -> Request:
    """Turns a checksum of "file:URL" into the one that the file at that URL lists."""
    if not request.checksum.startswith("file:"):
        return request
    try:
        url = url_as_written(request.checksum.removeprefix("file:"))
        # The headers may hold a login, which is for the artifact's own server.
        headers = request.headers if url.origin() == request.url.origin() else {}
    except ValueError:
        raise ArchiveError("its checksum file has no valid URL") from None
    try:
        with await downloads.open(Request(url, headers, insecure=request.insecure), say) as file:
            listing = await asyncio.to_thread(file.read, _MAX_CHECKSUM_FILE_BYTES + 1)
        if len(listing) > _MAX_CHECKSUM_FILE_BYTES:
            raise ArchiveError(f"its checksum file is larger than {_MAX_CHECKSUM_FILE_BYTES >> 20} MiB")
        text = listing.decode("utf-8-sig", errors="replace")
        return request._replace(checksum=await asyncio.to_thread(find_checksum, text, request.url.path))
    except DownloadError as error:
        raise DownloadError(f"its checksum file: {error}", transient=error.transient) from None
    except ValueError as error:
        raise ArchiveError(str(error)) from None


async def _unpack(
    task: TaskHandle, sandbox: Sandbox, artifact: Artifact, source: _Source, file: BinaryIO
) -> None:
    target, kind = sandbox.locate(task.interpolate(artifact.relative_dest)), source.archive_kind

    def work(unpacker: Unpacker) -> None:
        if artifact.getter_mode == "file":
            unpacker.as_file(file, kind, target)
        elif archives.holds_many(kind):
            unpacker.into_folder(file, kind, target, source.folder_within)
        elif artifact.getter_mode == "dir" or source.folder_within:
            raise ArchiveError('only an archive can be fetched as a folder; use mode = "file"')
        elif source.file_name in ("", ".", "..") or "/" in source.file_name:
            raise ArchiveError('its URL does not end in a file\'s name; use mode = "file" and a destination')
        else:
            unpacker.as_file(file, kind, sandbox.check((*target, source.file_name)))

    await _in_background(task, sandbox, artifact, work)


async def _place_clone(
    task: TaskHandle, sandbox: Sandbox, artifact: Artifact, clones: Clones, name: str
) -> None:
    options = {name: task.interpolate(value) for name, value in artifact.getter_options.items()}
    headers = {name: task.interpolate(value) for name, value in artifact.getter_headers.items()}
    target, is_file = sandbox.locate(task.interpolate(artifact.relative_dest)), artifact.getter_mode == "file"
    try:
        source = read_git_source(task.interpolate(artifact.getter_source), options, is_file=is_file)
    except ValueError as error:
        raise ArchiveError(str(error)) from None

    def grew(size_bytes: int) -> None:
        # Its whole size is not known, and a clone that advances must not miss a deadline.
        task.downloaded(name, size_bytes, 0)

    async with clones.open(source, headers, grew, insecure=artifact.getter_insecure) as tree:

        def work(unpacker: Unpacker) -> None:
            if is_file:
                unpacker.copy_file(tree, source.within, target)
            else:
                unpacker.copy_folder(tree, target, source.within)

        await _in_background(task, sandbox, artifact, work)


async def _in_background(
    task: TaskHandle, sandbox: Sandbox, artifact: Artifact, work: Callable[[Unpacker], None]
) -> None:
    room_bytes = shutil.disk_usage(task.alloc_folder).free - SPARE_DISK_BYTES
    unpacker = Unpacker(sandbox, _owner(task) if artifact.chown else KEEP_OWNER, room_bytes)
    try:
        await asyncio.to_thread(work, unpacker)
    finally:
        unpacker.cancelled.set()


def _owner(task: TaskHandle) -> Owner:
    if not task.task.user:
        return KEEP_OWNER
    if numbers := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", task.task.user):
        return int(numbers[1]), int(numbers[2] or -1)
    account = find_account(task.task.user)
    return account.pw_uid, account.pw_gid
