import pytest

from client.cipher import CREDENTIAL, open_cipher
from client.errors import NodeError


def test_an_outside_key_takes_over_and_is_then_needed(tmp_path):
    key_file, credentials = tmp_path / "client/key", tmp_path / "credentials"
    encrypted = open_cipher(key_file, None).encrypt(b"word")
    key = key_file.read_bytes()
    assert b"word" not in encrypted

    credentials.mkdir()
    (credentials / CREDENTIAL).write_bytes(b"1" * 32)
    for _ in range(2):
        assert open_cipher(key_file, str(credentials)).decrypt(encrypted) == b"word"
    assert key not in key_file.read_bytes()

    with pytest.raises(NodeError, match="is missing"):
        open_cipher(key_file, None)
    (credentials / CREDENTIAL).write_bytes(b"2" * 32)
    with pytest.raises(NodeError, match="is another one"):
        open_cipher(key_file, str(credentials))
