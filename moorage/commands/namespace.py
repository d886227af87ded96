"""`moorage namespace`."""

from moorage.cli.scopes import scope_commands

namespace = scope_commands(
    "namespace",
    "namespace",
    "/v1/namespace",
    "Keep jobs, variables and services apart from those of other teams.",
)
