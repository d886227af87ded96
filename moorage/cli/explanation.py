"""What `alloc explain` and `job explain` print."""

from moorage.cli.lookup import Json
from moorage.cli.output import say


def print_explanation(explanation: Json) -> None:
    say(explanation["Text"])
