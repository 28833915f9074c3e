import anyio
import pytest

from adapters.discord import incoming
from bot.problem import Problem


@pytest.fixture
def send(discord, platform, thread, receive_one):
    return lambda files: receive_one(
        discord.say(discord.alice, "", thread=thread.thread, files=files)
    )


async def cause(attachment):
    with pytest.raises(Problem) as caught:
        await attachment.fetch(100)
    return str(caught.value)


async def test_a_file_alone_is_reported_and_read_no_further_than_asked(discord, send):
    data = bytes(range(256)) * 4096
    event = await send({"shot.png": data, "empty.log": b""})
    shot, empty = event.attachments
    assert (event.text, shot.name, shot.size) == ("", "shot.png", len(data))
    assert "download" not in discord.calls
    assert await shot.fetch(len(data)) == data
    assert await shot.fetch(10) == data[:11]
    assert await empty.fetch(10) == b""
    assert discord.refused == []


async def test_a_failed_download_gives_its_cause(discord, send, monkeypatch):
    [log] = (await send({"app.log": b"boom"})).attachments
    discord.fail_next("download", 404)
    assert await cause(log) == "Discord no longer has it"
    discord.refuse_downloads()
    assert await cause(log) == "Discord answered with status 403"
    monkeypatch.setattr(incoming, "DOWNLOAD_SECONDS", 0)
    assert await cause(log) == "the download took more than 0 s"


async def test_a_download_that_breaks_off_is_not_taken_for_the_file(discord, platform, receive_one):
    async def break_off(stream):
        async with stream:
            await stream.receive()
            await stream.send(b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\nhalf")

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    url = f"http://127.0.0.1:{listener.extra(anyio.abc.SocketAttribute.local_port)}/app.log"
    upload = {"id": "1", "filename": "app.log", "size": 50, "url": url, "proxy_url": url}
    event = await receive_one(
        discord.say(discord.alice, "", mention=True, extra={"attachments": [upload]})
    )
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, break_off)
        assert await cause(event.attachments[0]) == "the connection to Discord failed"
        tasks.cancel_scope.cancel()


async def test_a_paste_is_the_text_without_its_byte_order_mark(send):
    event = await send({"message.txt": "\ufefffix é".encode(), "app.log": b"boom"})
    assert (event.text, [each.name for each in event.attachments]) == ("fix é", ["app.log"])


async def test_a_paste_that_is_too_big_or_unreadable_stays_an_attachment(discord, send):
    discord.fail_next("download", 503)
    for data in b"unlucky", b"x" * (incoming.MAX_PASTE_BYTES + 1), "wide".encode("utf-16"):
        event = await send({"message.txt": data})
        [paste] = event.attachments
        assert (event.text, paste.name, await paste.fetch(1 << 20)) == ("", "message.txt", data)
