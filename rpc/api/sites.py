"""Sites."""

from typing import Annotated

import msgspec

from fsm.commands import ChangeSite
from fsm.records.site import NAME_RULE, is_site_name
from jobspec.cron import time_zones
from jobspec.errors import quote
from rpc.api.call import Call, Routes, written
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError

routes = Routes()


class SiteBody(Body, frozen=True):
    # Null removes a key.
    meta: Annotated[dict[Name, Name | None], msgspec.Meta(max_length=256)] = {}
    time_zone: Name = ""


def check_site_name(name: str) -> str:
    if not is_site_name(name):
        raise ApiError(400, f"{quote(name)} cannot name a site: use {NAME_RULE}")
    return name


@routes.put("/v1/site/{site}", needs="node:write")
async def change_site(call: Call) -> object:
    name, body = check_site_name(call.path["site"]), await call.body(SiteBody, required=True)
    if body.time_zone and body.time_zone not in time_zones():
        raise ApiError(400, f'{quote(body.time_zone)} is not a time zone such as "Europe/Oslo"')
    if "" in body.meta:
        raise ApiError(400, "A meta key cannot be empty")
    outcome = await call.submit(ChangeSite(name, body.meta, body.time_zone))
    is_empty = name not in call.server.store.nodes_by_site
    return written(outcome, *[f"No node is in the site {quote(name)} yet"] * is_empty)
