"""RFC 6455's framing, as far as a link needs it: binary messages, and no extensions."""

import random

CONTINUATION, BINARY, CLOSE, PING, PONG = 0, 2, 8, 9, 10
NO_MASK, ZERO_MASK = b"", bytes(4)

_FINAL, _RESERVED, _OPCODE, _MASKED, _SIZE = 0x80, 0x70, 0x0F, 0x80, 0x7F
_SIZE_IN_2_BYTES, _SIZE_IN_8_BYTES = 126, 127


def random_mask() -> bytes:
    return random.randbytes(4)


def frame(opcode: int, payload: bytes, mask: bytes) -> bytes:
    """Whoever has dialled must give a mask, and the other side must not."""
    first, masked, size = _FINAL | opcode, _MASKED if mask else 0, len(payload)
    if size < _SIZE_IN_2_BYTES:
        head = bytes((first, masked | size))
    elif size < 1 << 16:
        head = bytes((first, masked | _SIZE_IN_2_BYTES)) + size.to_bytes(2)
    else:
        head = bytes((first, masked | _SIZE_IN_8_BYTES)) + size.to_bytes(8)
    return head + mask + _apply(mask, payload)


class FrameReader:
    def __init__(self, max_message_bytes: int) -> None:
        self._max_message_bytes = max_message_bytes
        self.unread = bytearray()
        # Of a message that a proxy has split.
        self._fragments: bytearray | None = None

    def next(self) -> tuple[int, bytes] | None:
        """The next frame, once all of it is in `unread`. Raises ValueError.

        A message's last fragment comes as the whole message, and the others as empty continuations.
        """
        if len(unread := self.unread) < 2:
            return None
        first, size, start = unread[0], unread[1] & _SIZE, 2
        if size >= _SIZE_IN_2_BYTES:
            if len(unread) < (start := 4 if size == _SIZE_IN_2_BYTES else 10):
                return None
            size = int.from_bytes(unread[2:start])
        if first != _FINAL | BINARY or self._fragments is not None or size > self._max_message_bytes:
            self._check(first, size)
        mask_start, start = start, start + 4 if unread[1] & _MASKED else start
        if len(unread) < (end := start + size):
            return None
        payload = _apply(bytes(unread[mask_start:start]), bytes(memoryview(unread)[start:end]))
        del unread[:end]
        if first == _FINAL | BINARY or first & _OPCODE >= CLOSE:
            return first & _OPCODE, payload
        return self._join(payload, is_last=bool(first & _FINAL))

    def _check(self, first: int, size: int) -> None:
        opcode = first & _OPCODE
        if opcode in (CLOSE, PING, PONG):
            is_valid = first & _FINAL and size < _SIZE_IN_2_BYTES
        else:
            is_in_turn = opcode == (BINARY if self._fragments is None else CONTINUATION)
            is_valid = is_in_turn and size + len(self._fragments or b"") <= self._max_message_bytes
        if first & _RESERVED or not is_valid:
            raise ValueError("a WebSocket frame is too large, out of turn or not binary")

    def _join(self, fragment: bytes, *, is_last: bool) -> tuple[int, bytes]:
        fragments = self._fragments or bytearray()
        fragments += fragment
        self._fragments = None if is_last else fragments
        return (BINARY, bytes(fragments)) if is_last else (CONTINUATION, b"")


def _apply(mask: bytes, payload: bytes) -> bytes:
    if not mask or mask == ZERO_MASK:
        return payload
    size = len(payload)
    return (int.from_bytes(payload) ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(size)
