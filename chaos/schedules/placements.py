"""Labels for nodes, and rules of placement on them. Which nodes each rule allows is written out beside it."""

from typing import NamedTuple

from chaos.history.rows import Json

# Of n1, n2 and n3. The rest have none.
LABELS = {
    "n1": {"rack": "a", "rank": "2", "load": "0.5", "os": "1.4.0", "tags": "ssd,gpu"},
    "n2": {"rack": "a", "rank": "10", "load": "1.5", "os": "2.0.0-beta.2", "tags": "ssd"},
    "n3": {"rack": "b", "rank": "7", "load": "2.5", "os": "v2.1", "tags": "hdd, gpu"},
}
_RACK = "${meta.rack}"


class Placement(NamedTuple):
    # Fields of a group.
    rule: Json
    # The only nodes that it allows, or else "any" with any that it bars, as in "any n1".
    allows: str = "any"
    datacenters: tuple[str, ...] = ("*",)


def _where(left: str, operand: str, right: str, allows: str) -> Placement:
    return Placement(
        {"Constraints": [{"LTarget": f"${{{left}}}", "Operand": operand, "RTarget": right}]}, allows
    )


def _spread(**percents: int) -> Placement:
    targets = [{"Value": value, "Percent": percent} for value, percent in percents.items()]
    return Placement({"Spreads": [{"Attribute": _RACK, "Weight": 50, "SpreadTarget": targets}]})


PLACEMENTS = {
    "equal": _where("meta.rack", "=", "a", "n1 n2"),
    "unequal": _where("node.unique.name", "!=", "n1", "any n1"),
    "attribute": _where("attr.unique.hostname", "=", "n2", "n2"),
    "set": _where("meta.rack", "is_set", "", "n1 n2 n3"),
    "unset": _where("meta.rack", "is_not_set", "", "any n1 n2 n3"),
    "integer": _where("meta.rank", ">", "5", "n2 n3"),
    "fraction": _where("meta.load", "<=", "1.5", "n1 n2"),
    "alphabet": _where("meta.rack", "<", "b", "n1 n2"),
    "regexp": _where("meta.tags", "regexp", "gpu$", "n1 n3"),
    "all-of": _where("meta.tags", "set_contains", "gpu,ssd", "n1"),
    "any-of": _where("meta.tags", "set_contains_any", "hdd,tape", "n3"),
    "version": _where("meta.os", "version", ">= 1.5, != 3", "n3"),
    "compatible": _where("meta.os", "version", "~> 1.2", "n1"),
    "semver": _where("meta.os", "semver", "> 2.0.0-beta.1", "n2 n3"),
    "site": _where("node.site", "=", "nowhere", "none"),
    "site-meta": _where("site.meta.closed", "is_not_set", "", "any"),
    "site-zone": _where("site.time_zone", "!=", "Asia/Tokyo", "any"),
    "one-a-rack": _where("meta.rack", "distinct_property", "1", "n1 n2 n3"),
    "volume": Placement({"Volumes": {"data": {"Name": "data", "Type": "host", "Source": "data"}}}, "n1 n2"),
    "affinity": Placement({"Affinities": [{"LTarget": _RACK, "Operand": "=", "RTarget": "b", "Weight": 50}]}),
    "network": Placement({"Networks": [{"DynamicPorts": [{"Label": "a", "HostNetwork": "absent"}]}]}, "none"),
    "datacenter": Placement({}, "any", ("dc*", "elsewhere")),
    "elsewhere": Placement({}, "none", ("elsewhere",)),
    "even": _spread(),
    "shares": _spread(a=60),
}
# The nodes that have the host volume "data".
WITH_VOLUME = ("n1", "n2")
