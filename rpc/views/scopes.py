"""Namespaces and node pools."""

from fsm.records.scopes import Scope
from rpc.views.common import Json, with_hash


def namespace_view(scope: Scope) -> Json:
    limits = ("Capabilities", "NodePoolConfiguration", "ConsulConfiguration", "VaultConfiguration")
    return _view(scope) | {"Quota": ""} | dict.fromkeys(limits)


def pool_view(scope: Scope) -> Json:
    return _view(scope) | {"SchedulerConfiguration": None, "NodeIdentityTTL": 0}


def _view(scope: Scope) -> Json:
    indexes = {"CreateIndex": scope.create_index, "ModifyIndex": scope.modify_index}
    return with_hash(
        {"Name": scope.name, "Description": scope.description, "Meta": scope.meta or None, **indexes}
    )
