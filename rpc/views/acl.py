"""Policies, tokens and identities. No view holds a secret's hash."""

from collections.abc import Mapping

from fsm.records.acl import Claims, JoinToken, NodeIdentity, Policy, Role, Token
from jobspec.durations import format_duration
from rpc.views.common import Json, timestamp, with_hash


def policy_stub(policy: Policy) -> Json:
    job = policy.job
    view = with_hash(
        {
            "Rules": policy.source,
            "Name": policy.name,
            "Description": policy.description,
            "JobACL": job
            and {"Namespace": job.namespace, "JobID": job.job, "Group": job.group, "Task": job.task},
            "CreateIndex": policy.create_index,
            "ModifyIndex": policy.modify_index,
        }
    )
    del view["Rules"]
    return view


def policy_view(policy: Policy) -> Json:
    return policy_stub(policy) | {"Rules": policy.source, "RulesJSON": None}


def role_view(role: Role) -> Json:
    return with_hash(
        {
            "ID": role.id,
            "Name": role.name,
            "Description": role.description,
            "Policies": [{"Name": name} for name in role.policies],
            "CreateIndex": role.create_index,
            "ModifyIndex": role.modify_index,
        }
    )


def token_stub(roles: Mapping[str, Role], token: Token) -> Json:
    return with_hash(
        {
            "AccessorID": token.accessor_id,
            "Name": token.name,
            "Type": "management" if token.management else "client",
            "Policies": token.policies or None,
            "Roles": [{"ID": id, "Name": roles[id].name} for id in token.roles if id in roles] or None,
            "Global": token.is_global,
            "CreateTime": timestamp(token.create_ns) or "0001-01-01T00:00:00Z",
            "ExpirationTime": timestamp(token.expires_ns),
            "CreateIndex": token.create_index,
            "ModifyIndex": token.modify_index,
        }
    )


def token_view(roles: Mapping[str, Role], token: Token, secret: str = "") -> Json:
    ttl = format_duration(token.expires_ns - token.create_ns) if token.expires_ns else ""
    return token_stub(roles, token) | {"SecretID": secret, "ExpirationTTL": ttl}


def join_token_view(token: JoinToken) -> Json:
    return {
        "AccessorID": token.accessor_id,
        "Name": token.name,
        "CreateTime": timestamp(token.create_ns),
        "ExpirationTime": timestamp(token.expires_ns),
        "MaxUses": token.max_uses or None,
        "Uses": token.uses if token.max_uses else None,
        **_claims_view(token.claims or Claims()),
    }


def _claims_view(claims: Claims) -> Json:
    return {
        "NodePool": claims.pool or "*",
        "Datacenter": claims.datacenter or "*",
        "Site": claims.site,
        "Meta": claims.meta,
    }


def identity_view(identity: NodeIdentity) -> Json:
    return {
        "ID": identity.node_id,
        "Name": identity.name,
        "JoinToken": identity.join_token,
        "CreateTime": timestamp(identity.create_ns),
        "RevokeTime": timestamp(identity.revoked_ns),
        **_claims_view(identity.claims or Claims()),
    }
