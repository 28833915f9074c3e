"""Server-sent events, as model servers really send them."""

from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterable

_MOST_BYTES = 32 << 20  # a last event may repeat the whole reply


async def read_events(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """Yield each event's data, or raise `ValueError` for one that is too big to hold.

    Event names are dropped: every format repeats them in the data.
    """
    data = bytearray()
    bare = bytearray()  # Gemini and some gateways fail with plain JSON, outside any event
    async for line in _read_lines(chunks):
        field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        if field == b"data":
            data += value.removeprefix(b" ") + b"\n"
        elif field == b"error":  # llama.cpp's own way to fail in mid-stream
            yield b'{"error":%b}' % value
        elif not line:
            if data.strip(b"\n"):
                yield bytes(data[:-1])
            data.clear()
        elif bare or line.startswith(b"{"):
            bare += line + b"\n"
        _check_size(len(data) + len(bare))
    for rest in (data, bare):
        if rest.strip(b"\n"):
            yield bytes(rest[:-1])


async def _read_lines(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    # Split as bytes. Text also splits at U+2028 and U+0085, which JSON strings may hold.
    begun = bytearray()
    after_cr = False
    async for chunk in chunks:
        for piece in chunk.splitlines(keepends=True):
            if not (after_cr and piece == b"\n"):  # the second half of a CRLF that was cut
                begun += piece.rstrip(b"\r\n")
                _check_size(len(begun))
                if piece.endswith((b"\r", b"\n")):
                    yield bytes(begun)
                    begun.clear()
            after_cr = piece.endswith(b"\r")
    yield bytes(begun)


def _check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise ValueError("an event of the stream has no end")
