"""`alloc logs` and `alloc fs`. They pass a task's bytes on untouched."""

import binascii
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import click
import orjson

from moorage.cli.connection import with_api
from moorage.cli.lookup import Json, find_alloc_or_job, pick_task
from moorage.cli.output import size, table, timestamp, write_raw
from moorage.cli.places import place_flags
from moorage.commands.alloc.arguments import (
    alloc_argument,
    group_flag,
    job_flag,
    named_task,
    task_argument,
    task_flag,
)
from rpc.api_client import ApiClient

_DEFAULT_TAIL_LINES = 10
_FIRST_TAIL_BYTES = 16 * 1024


class _Extent(NamedTuple):
    """How much of a file is wanted."""

    follow: bool
    tail: bool
    line_count: int | None
    byte_count: int | None

    def bytes_from_end(self, read_last: Callable[[int], bytes]) -> int | None:
        """None for the whole of it."""
        if self.line_count is not None and self.byte_count is not None:
            raise click.ClickException("-n does not go with -c")
        if self.byte_count is not None or (self.line_count is None and not self.tail):
            return self.byte_count
        lines, count = _DEFAULT_TAIL_LINES if self.line_count is None else self.line_count, _FIRST_TAIL_BYTES
        while (data := read_last(count)).count(b"\n") <= lines and len(data) >= count:
            count *= 4
        pieces = data.removesuffix(b"\n").rsplit(b"\n", lines)
        return len(data) if len(pieces) <= lines else max(0, len(data) - len(pieces[0]) - 1)


def _extent_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("-c", "byte_count", type=click.IntRange(0), metavar="N", help="The last N bytes."),
        click.option("-n", "line_count", type=click.IntRange(0), metavar="N", help="The last N lines."),
        click.option("-tail", is_flag=True, help="Only the end: 10 lines, unless -n or -c says otherwise."),
        click.option("-f", "follow", is_flag=True, help="Keep printing as more is written."),
    ):
        command = option(command)
    return command


def frame_data(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The bytes in a stream of JSON frames, which come back to back and cut anywhere."""
    buffer = b""
    for chunk in chunks:
        start, end = 0, len(buffer)
        buffer += chunk
        while end := buffer.find(b"}", end) + 1:
            try:
                frame = orjson.loads(buffer[start:end])
            except orjson.JSONDecodeError:
                continue  # That brace was part of a file's name.
            start = end
            if frame.get("Data"):
                yield binascii.a2b_base64(frame["Data"])
        buffer = buffer[start:]


@click.command()
@alloc_argument
@task_argument
@task_flag
@job_flag
@group_flag
@place_flags
@click.option("-stdout", is_flag=True, help="Standard output, which is the default without -f.")
@click.option("-stderr", is_flag=True, help="Standard error. With -f the default is both.")
@_extent_flags
@with_api
def logs(
    api: ApiClient,
    prefix: str,
    task_argument: str | None,
    task: str | None,
    by_job: bool,
    group: str | None,
    site: str | None,
    node: str | None,
    stdout: bool,
    stderr: bool,
    **flags: Any,
) -> None:
    """Print a task's logs.

    \b
    Examples:
      moorage alloc logs 4a1c
      moorage alloc logs -stderr -tail -n 50 4a1c proxy
      moorage alloc logs -f -job web
      moorage alloc logs -job -site shop-17 till
    """
    alloc, extent = find_alloc_or_job(api, prefix, by_job, group, site, node), _Extent(**flags)
    name = pick_task(alloc, named_task(task, task_argument))

    def copy(kind: str, err: bool = False) -> None:
        def read(from_end: int | None, follow: bool = False) -> Iterator[bytes]:
            origin = "start" if from_end is None else "end"
            query = {"task": name, "type": kind, "origin": origin, "offset": from_end or 0, "follow": follow}
            return frame_data(api.stream(f"/v1/client/fs/logs/{alloc['ID']}", **query))

        for data in read(extent.bytes_from_end(lambda count: b"".join(read(count))), extent.follow):
            write_raw(data, err=err)

    if stdout == stderr and (stdout or extent.follow):
        _at_once(lambda: copy("stdout"), lambda: copy("stderr", err=True))
    else:
        copy("stderr" if stderr else "stdout")


def _at_once(*jobs: Callable[[], None]) -> None:
    """Run each in a thread that does not hold up an exit, and raise the first failure."""
    endings: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def run(job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            endings.put(error)
        else:
            endings.put(None)

    for job in jobs:
        threading.Thread(target=run, args=[job], daemon=True).start()
    for _ in jobs:
        if failure := endings.get():
            raise failure


@click.command()
@alloc_argument
@click.argument("path", default="/")
@job_flag
@group_flag
@place_flags
@click.option("-stat", is_flag=True, help="Describe the file instead of printing it.")
@click.option("-H", "exact", is_flag=True, help="Give sizes in bytes.")
@_extent_flags
@with_api
def fs(
    api: ApiClient,
    prefix: str,
    path: str,
    by_job: bool,
    group: str | None,
    site: str | None,
    node: str | None,
    stat: bool,
    exact: bool,
    **flags: Any,
) -> None:
    """List a folder of an allocation, or print one of its files.

    \b
    Examples:
      moorage alloc fs 4a1c alloc/logs
      moorage alloc fs -tail -f 4a1c server/local/access.log
    """
    alloc_id, extent = find_alloc_or_job(api, prefix, by_job, group, site, node)["ID"], _Extent(**flags)
    entry = api.get(f"/v1/client/fs/stat/{alloc_id}", path=path)
    if stat or entry["IsDir"]:
        _list([entry] if stat else api.get(f"/v1/client/fs/ls/{alloc_id}", path=path), exact)
        return

    def read_last(count: int) -> Iterator[bytes]:
        offset = max(0, entry["Size"] - count)
        return api.stream(f"/v1/client/fs/readat/{alloc_id}", path=path, offset=offset, limit=count)

    from_end = extent.bytes_from_end(lambda count: b"".join(read_last(count)))
    pieces: Iterable[bytes]
    if extent.follow:
        offset = 0 if from_end is None else max(0, entry["Size"] - from_end)
        pieces = frame_data(api.stream(f"/v1/client/fs/stream/{alloc_id}", path=path, offset=offset))
    elif from_end is None:
        pieces = api.stream(f"/v1/client/fs/cat/{alloc_id}", path=path)
    else:
        pieces = read_last(from_end) if from_end else ()
    for data in pieces:
        write_raw(data)


def _list(entries: list[Json], exact: bool) -> None:
    table(
        ("Mode", "Size", "Modified Time", "Name"),
        [
            (
                entry["FileMode"],
                entry["Size"] if exact else size(entry["Size"]),
                timestamp(entry["ModTime"]),
                entry["Name"] + "/" * entry["IsDir"],
            )
            for entry in entries
        ],
    )


COMMANDS = [logs, fs]
