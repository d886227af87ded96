"""HTTP and TCP health checks on the real network."""

import asyncio

import aiohttp

from client.allocs.environment import host_port
from client.interfaces.host import CheckResult
from fsm.records.job import Check

_MOST_OUTPUT_BYTES = 3 * 1024


async def probe(check: Check, address: str, port: int) -> CheckResult:
    try:
        if check.type == "http":
            return await _probe_http(check, host_port(address, port))
        if check.type == "tcp":
            _, writer = await asyncio.open_connection(address, port)
            writer.close()
            return CheckResult(True, "tcp ok")
    except (OSError, ValueError, OverflowError, aiohttp.ClientError) as error:
        return CheckResult(False, str(error))
    return CheckResult(False, f'this node cannot run checks of type "{check.type}"')


async def _probe_http(check: Check, authority: str) -> CheckResult:
    url = f"{check.protocol or 'http'}://{authority}/{check.path.removeprefix('/')}"
    headers = [(name, value) for name, values in check.header.items() for value in values]
    async with (
        aiohttp.ClientSession() as session,
        session.request(
            check.method or "GET",
            url,
            headers=headers,
            data=check.body or None,
            ssl=not check.tls_skip_verify,
            # A task must not be able to send the agent elsewhere.
            allow_redirects=False,
        ) as response,
    ):
        if response.status < 400:
            return CheckResult(True, "http ok", response.status)
        body = await response.content.read(_MOST_OUTPUT_BYTES)
        return CheckResult(False, body.decode(errors="replace"), response.status)
