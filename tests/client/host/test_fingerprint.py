import pytest

from client.host.fingerprint import architecture, os_name


@pytest.mark.parametrize(
    ("machine", "is_64_bit", "name"),
    [
        ("aarch64", True, "arm64"),
        ("aarch64", False, "arm"),
        ("armv8l", False, "arm"),
        ("x86_64", False, "386"),
    ],
)
def test_the_architecture_is_the_userlands(machine, is_64_bit, name):
    assert architecture(machine, is_64_bit=is_64_bit) == name


def test_os_names():
    assert [os_name({"ID": name}) for name in ("rhel", "debian")] == ["redhat", "debian"]
