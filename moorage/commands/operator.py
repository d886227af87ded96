"""`moorage operator`."""

import base64
import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import click
import orjson

from moorage.cli.connection import with_api
from moorage.cli.flags import confirm, json_flag, yes_flag
from moorage.cli.monitor import show_warnings
from moorage.cli.output import fields, heading, print_json, say, size, table, timestamp
from moorage.commands.brake import brake
from moorage.commands.scheduler import scheduler
from rpc.api_client import ApiClient, ApiError

if TYPE_CHECKING:
    from fsm.store import Store

# A server sends nothing until it has made or restored the whole snapshot.
_SNAPSHOT_TIMEOUT_S = 600
_UPLOAD_BYTES = 1 << 20

_stale_flag = click.option("-stale", is_flag=True, help="Take this server's word for it, leader or not.")
_peer_id_flag = click.option("-peer-id", metavar="ID", help="The server's id, as list-peers shows it.")
_peer_address_flag = click.option("-peer-address", metavar="HOST:PORT", help="Or its RPC address.")
_existing_file = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))


@click.group(commands=[brake, scheduler])
def operator() -> None:
    """Repair, back up and restore the servers."""


@operator.group()
def raft() -> None:
    """Inspect and change the set of servers."""


@raft.command("list-peers")
@_stale_flag
@json_flag
@with_api
def list_peers(api: ApiClient, stale: bool, as_json: bool) -> None:
    """List the servers, and say which one leads.

    \b
    Examples:
      moorage operator raft list-peers
      moorage operator raft list-peers -stale    # during an outage
    """
    configuration = api.get("/v1/operator/raft/configuration", stale="" if stale else None)
    if as_json:
        print_json(configuration)
        return
    rows = [
        (peer["Node"], peer["ID"], peer["Address"], "leader" if peer["Leader"] else "follower", peer["Voter"])
        for peer in configuration["Servers"]
    ]
    table(("Node", "ID", "Address", "State", "Voter"), rows)


@raft.command("remove-peer")
@_peer_id_flag
@_peer_address_flag
@with_api
def remove_peer(api: ApiClient, peer_id: str | None, peer_address: str | None) -> None:
    """Remove a server for good. If it is still running, it stops.

    \b
    Example:
      moorage operator raft remove-peer -peer-address 10.0.0.3:4647
    """
    if bool(peer_id) == bool(peer_address):
        raise click.UsageError("Give either -peer-id or -peer-address.")
    api.delete("/v1/operator/raft/peer", id=peer_id, address=peer_address)
    say(f'Removed peer with {"id" if peer_id else "address"} "{peer_id or peer_address}"')


@raft.command("transfer-leadership")
@_peer_id_flag
@_peer_address_flag
@with_api
def transfer_leadership(api: ApiClient, peer_id: str | None, peer_address: str | None) -> None:
    """Make another server the leader: the one named, or else the most up to date.

    \b
    Example:
      moorage operator raft transfer-leadership -peer-address 10.0.0.2:4647
    """
    if peer_id and peer_address:
        raise click.UsageError("Give -peer-id or -peer-address, not both.")
    reply = api.put("/v1/operator/raft/transfer-leadership", id=peer_id, address=peer_address)
    say(f"The server at {reply['To']['Address']} {'already' if reply['Noop'] else 'now'} leads")


@raft.command()
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-dry-run", is_flag=True, help="Only show how much history this server has.")
@yes_flag
def recover(data_dir: Path, dry_run: bool, yes: bool) -> None:
    """Make one stopped server the whole cluster, after a majority is lost for good.

    Writes that never reached this server are lost. Of several survivors, choose the one with the
    highest last term and, among those, the highest last index.

    \b
    Examples:
      moorage operator raft recover -dry-run /var/lib/moorage
      moorage operator raft recover /var/lib/moorage
    """
    import asyncio
    import uuid

    from fsm.disk import DataFolderError, FolderDisk
    from fsm.raft.api import FatalError
    from fsm.raft.journal import JOURNAL
    from fsm.raft.recovery import Recovery

    folder = data_dir / "server"
    if not folder.is_dir():
        raise click.ClickException(f"{data_dir} is not a server's data folder: it has no server/{JOURNAL}")
    if (owner := folder.stat().st_uid) != os.geteuid():
        raise click.ClickException(f"{folder} belongs to user {owner}: run this command as that user")
    try:
        with contextlib.closing(FolderDisk(folder)) as disk:
            recovery = Recovery(disk, lambda: str(uuid.uuid4()))
            survivor = recovery.survivor
            others = ", ".join(member.name for member in survivor.others)
            position = [("Last term", survivor.last_term), ("Last index", survivor.last_index)]
            fields([("Server", survivor.me.name), *position, ("Other servers", others)])
            if dry_run:
                return
            if not yes:
                confirm("Drop the other servers, and all writes that only they hold?")
            asyncio.run(recovery.carry_out(_new_generation))
    except (DataFolderError, FatalError) as error:
        raise click.ClickException(str(error)) from None
    say(f"{survivor.me.name} is now the only server. Start it, then add servers with empty data folders.")


def _new_generation(term: int) -> list[bytes]:
    import time
    import uuid

    from fsm import epochs
    from fsm.commands import Entry, NewGeneration, RaiseLevel
    from fsm.records.levels import LEVEL
    from fsm.state_machine import encode_entry

    # This release is now the only member, so no other holds the level back.
    commands = (RaiseLevel(LEVEL), NewGeneration(epochs.floor_at(time.time_ns())))
    return [encode_entry(Entry(LEVEL, term, time.time_ns(), str(uuid.uuid4()), each)) for each in commands]


@operator.group()
def snapshot() -> None:
    """Back up and restore the cluster's state."""


@snapshot.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_stale_flag
@with_api
def save(api: ApiClient, file: Path, stale: bool) -> None:
    """Save the whole state to a file. An earlier file is replaced only by a complete one.

    \b
    Example:
      moorage operator snapshot save backup.snap
    """
    params = {"stale": "" if stale else None}
    with (
        _replacing(file) as draft,
        open(draft, "wb") as output,
        api.open("GET", "/v1/operator/snapshot", params=params, timeout_s=_SNAPSHOT_TIMEOUT_S) as response,
    ):
        digest = hashlib.sha256()
        for chunk in api.chunks(response):
            output.write(chunk)
            digest.update(chunk)
        if response.headers.get("Digest") != f"sha-256={base64.b64encode(digest.digest()).decode()}":
            raise click.ClickException("the snapshot did not arrive intact, and was not saved")
        output.flush()
        os.fsync(output.fileno())
    say(f"State file written to {file}")
    if keys := _generated_keys(api):
        with _replacing(_key_file(file)) as draft:
            Path(draft).write_text("\n".join(keys) + "\n")
        say(f"Its variables open only with {_key_file(file)}. Keep that safe, and apart from it")


def _key_file(snapshot: Path) -> Path:
    return snapshot.with_name(f"{snapshot.name}.key")


def _generated_keys(api: ApiClient) -> list[str]:
    try:
        keys: list[str] = api.get("/v1/operator/snapshot/key")["Keys"]
    except ApiError as error:
        # A server at level 1 makes none.
        if error.status != 404:
            raise
        return []
    return keys


@contextlib.contextmanager
def _replacing(file: Path) -> Iterator[str]:
    """Yields the path of a draft that only its owner can read."""
    if file.exists() and not file.is_file():
        raise click.ClickException(f"{file} is not a regular file")
    try:
        descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=".moorage-snapshot-")
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from None
    os.close(descriptor)
    try:
        yield draft
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)


@snapshot.command()
@_existing_file
@json_flag
def inspect(file: Path, as_json: bool) -> None:
    """Check a snapshot file from end to end, and say what it holds. Needs no server.

    \b
    Example:
      moorage operator snapshot inspect backup.snap
    """
    (store, saved_ns), file_bytes = _load(file), file.stat().st_size
    rows = {name: len(rows) for name, rows in store.tables.items() if rows}
    facts = {"Cluster": store.cluster.id, "Generation": store.cluster.generation, "Index": store.index}
    if as_json:
        print_json({**facts, "Saved": saved_ns, "Size": file_bytes, "Rows": rows})
        return
    fields([*facts.items(), ("Saved", timestamp(saved_ns)), ("Size", size(file_bytes))])
    heading("Contents")
    table(("Table", "Rows"), rows.items())


@snapshot.command()
@_existing_file
@click.option(
    "-key",
    "key_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="By default FILE.key, if it exists.",
)
@click.option("-force", is_flag=True, help="Restore even if its variables cannot be opened.")
@click.option("-dry-run", is_flag=True, help="Only show what would change.")
@yes_flag
@with_api
def restore(api: ApiClient, file: Path, key_file: Path | None, force: bool, dry_run: bool, yes: bool) -> None:
    """Replace the cluster's whole state with a saved one. It shows what changes and, at a terminal, asks.

    \b
    Example:
      moorage operator snapshot restore backup.snap
    """
    from moorage.cli.restore_preview import print_preview

    print_preview(api, *_load(file, "Nothing was restored: "))
    if dry_run:
        return
    if not yes and sys.stdin.isatty():
        confirm("Restore it?")
    key_file = key_file or _key_file(file)
    keys = key_file.read_bytes().split() if key_file.exists() else []
    headers = {"X-Moorage-Variables-Key": quote(b" ".join(keys), safe=" +/=")}
    with open(file, "rb") as source:
        pieces = iter(lambda: source.read(_UPLOAD_BYTES), b"")
        with api.open(
            "PUT",
            "/v1/operator/snapshot",
            pieces,
            params={"force": force or None},
            headers=headers,
            timeout_s=_SNAPSHOT_TIMEOUT_S,
        ) as response:
            reply = orjson.loads(b"".join(api.chunks(response)))
    say("Snapshot restored")
    show_warnings(reply)


def _load(file: Path, opening: str = "") -> "tuple[Store, int]":
    """Its state, and when it was saved."""
    from fsm.raft import frames
    from fsm.raft.backup import Backup, UnusableBackupError

    try:
        saved = Backup(frames.reader(file.read_bytes()))
        return saved.load(), saved.saved_ns
    except UnusableBackupError as error:
        raise click.ClickException(f"{opening}{file} {error}") from None
