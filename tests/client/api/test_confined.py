import os

import pytest

from client.api import confined
from rpc.http.errors import ApiError


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "allocation"
    for folder in ("alloc/secrets", "t/local/secrets", "t/secrets"):
        (root / folder).mkdir(parents=True)
        (root / folder / "file").write_text(folder)
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("outside")
    return root


def read(root, path):
    with confined.open_file(root, path) as file:
        return file.read().decode()


def refusal(root, path):
    with pytest.raises(ApiError) as error:
        read(root, path)
    assert str(root) not in str(error.value)
    return error.value.status


def test_only_a_task_s_own_secrets_folder_is_hidden(root):
    assert read(root, "/alloc/secrets/file") == "alloc/secrets"
    assert read(root, "t/./local//secrets/../secrets/file") == "t/local/secrets"
    assert refusal(root, "t/secrets/file") == refusal(root, "alloc/../t/local/../secrets/absent") == 403
    with pytest.raises(ApiError, match="secret"):
        confined.list_folder(root, "t/secrets")
    assert [name for name, _ in confined.list_folder(root, "t")] == ["local", "secrets"]


def test_links_that_stay_inside_are_followed(root):
    (root / "t/local/relative").symlink_to("../../alloc/secrets")
    (root / "t/local/absolute").symlink_to(root / "t/local/relative/file")
    assert read(root, "t/local/relative/file") == read(root, "t/local/absolute") == "alloc/secrets"


@pytest.mark.parametrize(
    "target",
    ["../../../outside", "{root}/../outside", "{root.parent}/outside", "../secrets", "{root}/t/secrets"],
)
def test_no_link_leads_outside_or_into_secrets(root, target):
    (root / "t/local/link").symlink_to(target.format(root=root))
    assert refusal(root, "t/local/link/file") == 403


def test_a_folder_swapped_for_a_link_during_the_walk_leads_nowhere_new(root, monkeypatch):
    real_open = os.open

    def swap_then_open(name, *args, **options):
        if name == "file":
            (root / "t/local/secrets").rename(root / "t/local/moved")
            (root / "t/local/secrets").symlink_to(root.parent / "outside")
        return real_open(name, *args, **options)

    monkeypatch.setattr(os, "open", swap_then_open)
    assert read(root, "t/local/secrets/file") == "t/local/secrets"


def test_odd_paths_are_refused_and_leak_no_descriptor(root):
    os.mkfifo(root / "t/pipe")
    (root / "t/loop").symlink_to("loop")
    before = len(os.listdir("/proc/self/fd"))
    assert refusal(root, "../outside/file") == 403
    assert refusal(root, "t/absent") == 404
    for path in ("t/pipe", "t/loop", "t", "t\0", "x" * 5000, "alloc/secrets/file/below"):
        assert refusal(root, path) == 400
    assert len(os.listdir("/proc/self/fd")) <= before
