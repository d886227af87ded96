import pytest

from rpc.http.errors import ApiError
from rpc.http.reply_memory import FREE_BYTES, ReplyMemory


def test_only_a_new_large_reply_is_refused_and_only_while_the_memory_is_held(monkeypatch):
    monkeypatch.setattr("rpc.http.reply_memory.MAX_HELD_BYTES", 3 * FREE_BYTES)
    memory, held, other = ReplyMemory(), bytes(4 * FREE_BYTES), bytes(2 * FREE_BYTES)
    memory.admit(held)
    with memory.holding(held):
        with memory.holding(held):
            memory.admit(held)
            memory.admit(bytes(FREE_BYTES))
        with pytest.raises(ApiError, match="busy with other large replies"):
            memory.admit(other)
    memory.admit(other)
