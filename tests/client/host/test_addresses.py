import pytest

from client.host.addresses import LocalAddresses, choose, temporary_addresses
from client.interfaces.machine import Traits
from jobspec.config import ClientConfig

BARE = {"lo": ["127.0.0.1"], "docker0": ["172.17.0.1"], "eth0": []}
BOTH = BARE | {"eth0": ["10.0.0.5"], "wwan0": ["100.64.0.9"]}


@pytest.mark.parametrize(
    ("named", "interfaces", "routed", "usual", "address"),
    [
        ("", BARE, "", "", "127.0.0.1"),
        ("eth0", BARE, "", "", ""),
        ("usb0", BOTH, "eth0", "", ""),
        ("", BOTH, "", "", "10.0.0.5"),
        ("", BOTH, "wwan0", "", "100.64.0.9"),
        ("", BOTH, "wwan0", "eth0", "10.0.0.5"),
        ("", BOTH | {"eth0": []}, "wwan0", "eth0", "100.64.0.9"),
        ("", BOTH | {"eth0": []}, "", "eth0", "127.0.0.1"),
        ("", BOTH, "", "gone0", "10.0.0.5"),
        ("eth0", {"eth0": ["169.254.3.4", "10.0.0.5", "2001:db8::7"]}, "", "", "10.0.0.5"),
    ],
)
def test_the_default_address(named, interfaces, routed, usual, address):
    assert choose(ClientConfig(network_interface=named), interfaces, routed, usual).networks == {
        "default": address
    }


def test_host_networks_are_found_by_interface_or_range():
    networks = {"near": {"cidr": "127.0.0.0/8"}, "absent": {"interface": "nope0"}}
    found = LocalAddresses(ClientConfig(network_interface="lo", host_networks=networks)).current("")
    assert found.networks == {"default": "127.0.0.1", "near": "127.0.0.1"}


@pytest.mark.parametrize(
    ("now", "same"),
    [
        (Traits(7, "board", ("a", "modem")), True),
        (Traits(7, "", ()), True),
        (Traits(8, "board", ("a",)), False),
        (Traits(7, "other", ("a",)), False),
        (Traits(7, "board", ("b",)), False),
    ],
)
def test_a_machine_is_known_again_by_what_a_copy_cannot_take_along(now, same):
    assert now.could_be(Traits(7, "board", ("a",))) is same


def test_temporary_ipv6_addresses_are_known_by_their_flag():
    listed = f"20010db8{7:024x} 02 40 00 00 eth0\n20010db8{0xAB:024x} 02 40 00 01 eth0\n"
    assert temporary_addresses(listed) == {"2001:db8::ab"}
