"""Nomad's features that moorage lacks."""

import re

from aiohttp import web

from rpc.http.errors import UNSUPPORTED, ApiError

# By the start of their paths below /v1/.
_FEATURES = {
    r"job/.+/actions?$": "task actions",
    r"job/.+/tag$": "version tags",
    r"volume|plugin": "CSI or dynamic host volumes",
    r"service/[^/]+/.": "deleting a service's entry: entries are derived from allocations",
    r"evaluations/count": "counting or deleting evaluations",
    r"quota|sentinel|recommendation|operator/(license|utilization)": "the features of Nomad Enterprise",
    r"acl/(auth-method|binding-rule|oidc|login|identity)": "single sign-on",
    r"operator/(autopilot|keyring)": "configuring autopilot or the keyring",
    r"agent/(join|force-leave|keyring)": "gossip: servers join through `server_join`",
    r"agent/(monitor|pprof|host|schedulers)": "inspecting an agent's internals",
    r"deployment/unblock": "multi-region deployments",
    r"client/allocation/.+/(pause|snapshot)": "pausing an allocation or copying its disk",
}


def feature_of(request: web.BaseRequest) -> str | None:
    below = request.rel_url.raw_path.removeprefix("/v1/")
    return next((feature for start, feature in _FEATURES.items() if re.match(start, below)), None)


def lacking(feature: str) -> ApiError:
    return ApiError(UNSUPPORTED, f"moorage does not support {feature}")
