"""Files that people attach, from the event to the bytes."""

import copy

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from adapters.slack import downloads, intake
from adapters.slack.downloads import may_have_token
from bot.problem import Problem

LOG = bytes(range(256)) * 1000
PAGE = b"<!DOCTYPE html><html><body>A report</body></html>"


@pytest.fixture
def attach(slack, inbox):
    async def attach(name="app.log", data=LOG):
        await slack.say(slack.alice, "", channel=slack.direct(slack.alice), files={name: data})
        [event] = await inbox.wait_for()
        assert event.text == ""
        return event.attachments[0]

    return attach


@pytest.fixture
def describe(slack, inbox):
    """Deliver a message that holds this file object."""

    async def describe(**file):
        post = await slack.say(slack.alice, "see", channel=slack.direct(slack.alice))
        await inbox.wait_for()
        body = copy.deepcopy(post.events[0])
        body["event"]["files"] = [{"id": "F1"} | file]
        await slack.send_envelope("events_api", body)
        return (await inbox.wait_for())[0]

    return describe


async def cause(attachment, limit=1 << 20):
    with pytest.raises(Problem) as caught:
        await attachment.fetch(limit)
    return str(caught.value)


async def test_a_file_is_read_up_to_one_byte_past_the_limit(slack, attach):
    file = await attach("a b#c.log")
    assert (file.name, file.size) == ("a b#c.log", len(LOG))
    assert await file.fetch(len(LOG)) == LOG
    assert await file.fetch(100_000) == LOG[:100_001]
    assert slack.refused == []
    assert "files.info" not in slack.methods_called


@pytest.mark.parametrize("name", ["report.html", "response.txt"])
async def test_a_real_web_page_is_not_taken_for_the_sign_in_page(attach, name):
    file = await attach(name, PAGE)
    assert (await file.fetch(1000), await file.fetch(20)) == (PAGE, PAGE[:21])


async def test_a_missing_scope_is_named_however_slack_shows_it(slack, attach):
    files = [await attach("shot.png"), await attach("report.html", PAGE)]
    slack.refuse_downloads()
    for slack.files.redirects_to_sign_in in False, True:
        for file in files:
            assert "`files:read`" in await cause(file)


async def test_a_thin_file_is_looked_up_and_a_failed_look_up_is_made_good(slack, inbox):
    shared = slack.add_channel(shared=True)
    root = await slack.say(slack.bob, "a topic", channel=shared)

    async def send():
        await slack.say(slack.outsider, "look", thread=root.id, files={"a.log": b"boom"})
        return (await inbox.wait_for())[0].attachments[0]

    file = await send()
    assert (file.name, file.size, await file.fetch(10)) == ("a.log", 4, b"boom")
    slack.fail_next("files.info", 503)
    file = await send()
    assert (file.size, await file.fetch(10)) == (None, b"boom")
    slack.refuse_downloads()
    assert (await cause(await send())).startswith("the app lacks the scope `files:read`.")


async def test_a_file_that_cannot_be_had_gives_the_cause(describe):
    for file, text in [
        ({"mode": "tombstone"}, "it has been deleted."),
        ({"mode": "hidden_by_limit"}, "Slack hides files this old on the workspace's plan."),
        ({"file_access": "access_denied"}, "Slack does not let me see it."),
        ({"file_access": "check_file_info"}, "Slack does not let me see it."),
    ]:
        assert await cause((await describe(**file)).attachments[0]) == text


async def test_an_external_file_becomes_a_link(describe):
    url = "https://docs.example.com/d/1?a=1&b=2"
    event = await describe(name="Plan", mode="external", is_external=True, url_private=url)
    assert (event.text, event.attachments) == (f"see\nPlan ({url})", ())


async def test_a_snippet_without_a_name_goes_by_its_title(slack, describe):
    stored = slack.files.info(slack.files.add("-.txt", b"x = 1", thin=False).id)
    event = await describe(**stored | {"mode": "snippet", "name": "", "title": "Untitled"})
    assert [(file.name, await file.fetch(9)) for file in event.attachments] == [
        ("Untitled", b"x = 1")
    ]


async def test_a_failed_download_gives_the_cause(slack, attach):
    file = await attach()
    [stored] = slack.files.by_id.values()
    slack.fail_next("download", 503)
    assert await cause(file) == "Slack answered the download with HTTP 503."
    stored.moved_to = slack.files.info(stored.id)["url_private"]
    assert await cause(file) == "Slack redirected the download too often."
    stored.deleted = True
    assert await cause(file) == "it has been deleted."


async def test_another_host_never_gets_the_token_and_cannot_stall(
    slack, attach, describe, monkeypatch
):
    tokens, done = [], anyio.Event()

    async def elsewhere(request):
        tokens.append(request.headers.get("Authorization"))
        if request.path == "/slow":
            await done.wait()
        return web.Response(body=b"moved")

    file = await attach()
    [stored] = slack.files.by_id.values()
    async with RawTestServer(elsewhere) as server:
        event = await describe(name="a.log", url_private_download=str(server.make_url("/a")))
        assert (await cause(event.attachments[0]), tokens) == ("it is kept outside Slack.", [])
        stored.moved_to = str(server.make_url("/signed"))
        assert (await file.fetch(10), tokens) == (b"moved", [None])
        monkeypatch.setattr(downloads, "DOWNLOAD_SECONDS", 0.05)
        stored.moved_to = str(server.make_url("/slow"))
        assert await cause(file) == "Slack did not deliver it within 0.05 s."
        done.set()


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://files.slack.com/files-pri/T1-F1/download/a.png", True),
        ("https://proxy.example.com:8443/files-pri/a", True),
        ("https://proxy.example.com/files-pri/a", False),
        ("http://proxy.example.com:8443/files-pri/a", False),
        ("http://files.slack.com/a", False),
        ("https://files.slack.com.example.com/a", False),
        ("https://files.slack.com@example.com/a", False),
        ("https://example.com\\@files.slack.com/a", False),
        ("https://slack-files.com/a", False),
    ],
)
def test_which_addresses_may_have_the_token(url, allowed):
    assert may_have_token(url, "https://proxy.example.com:8443/api/") is allowed


async def test_the_files_of_a_mention_arrive_whichever_event_comes_first(slack, inbox, monkeypatch):
    monkeypatch.setattr(intake, "DUPLICATE_SECONDS", 30)
    post = await slack.say(slack.alice, "fix", mention=True, files={"a.log": b"boom"})
    await inbox.wait_for(2)

    async def replay(ts, *order):
        message, mention = copy.deepcopy(post.events)
        del mention["event"]["files"]
        for body in ({"message": message, "mention": mention}[name] for name in order):
            body["event"]["ts"] = ts
            await slack.send_envelope("events_api", body)
        return [
            [file.name for file in event.attachments] for event in await inbox.wait_for(len(order))
        ]

    assert await replay("1.1", "mention", "message") == [["a.log"], ["a.log"]]
    assert await replay("1.2", "message", "mention") == [["a.log"], ["a.log"]]
    monkeypatch.setattr(intake, "DUPLICATE_SECONDS", 0.01)
    assert await replay("1.3", "mention") == [[]]


async def test_a_canvas_and_a_list_are_files_that_say_what_they_hold(slack, describe):
    def hosted(name, data):
        return slack.files.info(slack.files.add(name, data, thin=False).id)

    canvas = hosted("canvas.html", PAGE) | {"filetype": "quip", "title": "Plan", "size": 9}
    [file] = (await describe(**canvas)).attachments
    assert (file.name, await file.fetch(1000)) == ("Plan.html", PAGE)

    rows = hosted("list.csv", b"Bug,Open")["url_private"]
    tracker = hosted("list", b"{}") | {"filetype": "list", "list_csv_download_url": rows}
    [file] = (await describe(**tracker | {"title": "Bugs"})).attachments
    assert (file.name, await file.fetch(1000)) == ("Bugs.csv", b"Bug,Open")


VTT = (
    b"WEBVTT\n\n1\n00:00.000 --> 00:02.000\n- Fix the\ntotal\n\n00:02.000 --> 00:03.000\nat once.\n"
)


def transcribed(start, *, has_more=False):
    preview = {"content": start, "has_more": has_more}
    return {"transcription": {"status": "complete", "preview": preview}}


@pytest.mark.parametrize(
    ("later", "vtt", "words"),
    [
        (transcribed("Fix it."), None, "Fix it."),
        (transcribed("Fix", has_more=True), VTT, "Fix the total at once."),
        (transcribed("Fix", has_more=True), None, "Fix [The rest could not be read.]"),
        ({"transcription": {"status": "failed"}}, None, "[Slack has no transcript of it.]"),
    ],
)
async def test_a_clip_is_waited_for_and_its_words_join_the_text(
    slack, describe, monkeypatch, later, vtt, words
):
    monkeypatch.setattr(downloads, "POLL_SECONDS", 0)
    clip, subtitles = (slack.files.add(n, vtt or b"", thin=False) for n in ("a.m4a", "a.vtt"))
    subtitles.deleted, url = not vtt, slack.files.info(subtitles.id)["url_private"]
    clip.extra = {"subtype": "slack_audio", "user": slack.alice, "vtt": url} | later
    event = await describe(
        **slack.files.info(clip.id) | {"transcription": {"status": "processing"}}
    )
    assert event.text == f"see\n[transcript of a.m4a]\n{words}"
    assert [file.name for file in event.attachments] == ["a.m4a"]


async def test_someone_elses_clip_is_quoted_under_their_name(slack, describe):
    clip = slack.files.info(slack.files.add("a.mp4", b"", thin=False).id) | transcribed("Push it.")
    event = await describe(**clip | {"subtype": "slack_video", "user": slack.guest})
    [quote] = event.quotes
    assert (event.text, event.attachments, quote.author.name) == ("see", (), "Grace")
    assert quote.text == "[transcript of a.mp4]\nPush it."
