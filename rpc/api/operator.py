"""`/v1/operator`: the Raft peers, and snapshots of the state."""

import asyncio
import base64
import hashlib
from collections.abc import AsyncGenerator

from fsm import epochs
from fsm.commands import RestorePart
from fsm.raft import backup, frames
from fsm.raft.api import Member, MembershipError
from fsm.raft.backup import Backup, UnusableBackupError
from fsm.store import Store
from rpc.api.call import Call, Routes, written
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.server.errors import UnavailableError, UncertainError
from rpc.server.keyring import KeyringError
from rpc.server.keystore import format_keys, parse_keys
from rpc.views.common import Json

routes = Routes()

KEY_HEADER = "X-Moorage-Variables-Key"
_MOST_SNAPSHOT_BYTES = 1 << 30
# Nomad's tools offer a transfer of leadership only to servers that claim this.
_NOMAD_RAFT_PROTOCOL = "3"


@routes.get("/v1/operator/raft/configuration", needs="management")
async def list_peers(call: Call) -> object:
    raft, region = call.server.raft, call.server.config.region
    members = raft.members if call.flag("stale") else await call.server.list_peers()
    store = await call.read()
    leader = raft.leader
    servers = [
        {
            "ID": member.id,
            "Node": f"{member.name}.{region}",
            "Address": member.address,
            "Leader": leader is not None and member.id == leader.id,
            "Voter": member.voter,
            "RaftProtocol": _NOMAD_RAFT_PROTOCOL,
        }
        for member in sorted(members, key=lambda member: member.name)
    ]
    return {"Servers": servers, "Index": store.index}


@routes.delete("/v1/operator/raft/peer", needs="management")
async def remove_peer(call: Call) -> object:
    member = await _named_peer(call)
    if member is None:
        raise ApiError(400, "Name the server to remove, by id or by address")
    try:
        await call.server.remove_peer(member.id)
    except MembershipError as error:
        raise ApiError(400, str(error)) from None
    await call.record()
    return None


@routes.put("/v1/operator/raft/transfer-leadership", needs="management")
async def transfer_leadership(call: Call) -> object:
    member = await _named_peer(call)
    before = call.server.raft.leader
    try:
        await call.server.transfer_leadership(member.id if member else None)
    except MembershipError as error:
        raise ApiError(400, str(error)) from None
    await call.record()
    await call.server.catch_up()
    after = member or call.server.raft.leader
    return {"From": _peer(before), "To": _peer(after), "Noop": before == after, "Err": None}


async def _named_peer(call: Call) -> Member | None:
    member_id, address = call.text("id"), call.text("address")
    if member_id and address:
        raise ApiError(400, "Name the server by id or by address, not by both")
    members = await call.server.list_peers()
    if not (member_id or address):
        return None
    for member in members:
        if member.id == member_id or member.address == address:
            return member
    raise ApiError(400, f"No server has the {'id' if member_id else 'address'} {member_id or address}")


def _peer(member: Member | None) -> Json:
    return {"ID": member.id if member else "", "Address": member.address if member else ""}


@routes.get("/v1/operator/snapshot", needs="operator:snapshot-save")
async def save_snapshot(call: Call) -> object:
    store = await call.read()
    if not store.cluster.id:
        raise ApiError(NOTHING_DONE, "This server has no state yet")
    # The digest goes in a header, so the whole file is made before any of it is sent.
    pieces, digest = [], hashlib.sha256()
    for piece in backup.pieces(store, call.server.now_ns()):
        pieces.append(piece)
        digest.update(piece)
        await asyncio.sleep(0)

    async def body() -> AsyncGenerator[bytes, None]:
        for piece in pieces:
            yield piece

    headers = {"Digest": f"sha-256={base64.b64encode(digest.digest()).decode()}"}
    return await call.stream("application/octet-stream", body(), headers)


@routes.get("/v1/operator/snapshot/key", needs="operator:snapshot-save")
async def read_snapshot_key(call: Call) -> object:
    """The keys that the servers made for themselves. A configured one is never given out."""
    return {"Keys": format_keys(call.server.keys.keyring.generated).decode().split()}


@routes.put("/v1/operator/snapshot", needs="management")
async def restore_snapshot(call: Call) -> object:
    data = bytearray()
    async for piece in call.request.content.iter_any():
        data += piece
        if len(data) > _MOST_SNAPSHOT_BYTES:
            raise ApiError(413, f"A snapshot may have {_MOST_SNAPSHOT_BYTES >> 20} MiB at most")
    try:
        saved = Backup(frames.reader(data))
        for state in saved.load_in_steps():
            await (_take_keys(call, state) if state else asyncio.sleep(0))
    except UnusableBackupError as error:
        raise ApiError(400, f"Nothing was restored: the snapshot {error}") from None
    # A caller who hangs up must not leave half a snapshot lying in the state.
    return await asyncio.shield(_restore(call, saved))


async def _take_keys(call: Call, state: Store) -> None:
    keys = call.server.keys
    try:
        if given := parse_keys(call.request.headers.get(KEY_HEADER, "").encode()):
            await keys.share(given)
    except (ValueError, KeyringError) as error:
        raise ApiError(400, f"Nothing was restored: its key cannot be used: {error}") from None
    used = (state.data_keys[id] for id in sorted({row.key_id for row in state.variables.values()}))
    if (locked := next((key for key in used if not keys.keyring.opens(key)), None)) and not call.flag(
        "force"
    ):
        raise ApiError(
            400,
            f"Nothing was restored: its variables need the key with fingerprint {locked.wrapped_by}. "
            "Set variables_key, or give the key file that was saved with it. -force restores them unreadable",
        )


async def _restore(call: Call, saved: Backup) -> Json:
    restore_id, chunks = call.server.world.new_id(), saved.chunks()
    floor = epochs.floor_at(call.server.now_ns())
    number, chunk = 0, next(chunks)
    for following in chunks:
        try:
            await call.submit(RestorePart(restore_id, number, chunk, epoch_floor=floor))
        except (UnavailableError, UncertainError) as error:
            raise ApiError(NOTHING_DONE, f"Nothing was restored: {error}") from None
        number, chunk = number + 1, following
    return written(await call.submit(RestorePart(restore_id, number, chunk, last=True, epoch_floor=floor)))
