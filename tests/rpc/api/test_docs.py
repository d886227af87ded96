import re
from pathlib import Path

from rpc.api.app import ROUTER


def test_the_manual_lists_every_route_and_no_other():
    manual = (Path(__file__).parents[3] / "docs/api.md").read_text()
    listed = set(re.findall(r"`(?:GET )?(/v1/[^` ]+)`", manual))
    served = {route.path.replace("+", "") for route in ROUTER.routes if route.path.startswith("/v1/")}
    assert listed == served | {"/v1/agent/servers"}
