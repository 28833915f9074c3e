"""Downloads attached files and the transcripts of clips.

The bot token is sent only to the API's host and to Slack's own hosts for files.
"""

import html
import re
from contextlib import suppress
from dataclasses import replace
from urllib.parse import parse_qs, urljoin, urlsplit

import aiohttp
import anyio

from adapters.slack.api import SlackApi, SlackRefused, proxy_for, with_retries
from adapters.slack.message_content import DELETED, WITHHELD, SlackFile, parse_file
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.problem import Problem

DOWNLOAD_SECONDS = 30
MAX_REDIRECTS = 3
POLL_SECONDS = 1.5
_TRANSCRIPT_BYTES = 200_000
_CUE = re.compile(r"-->.*\n((?:.+\n?)+)")  # in WebVTT, the lines that follow a range of time

_FILE_HOSTS = ("files.slack.com", "files-origin.slack.com", "files.slack-gov.com")
_SCOPE_REMEDY = "the scope `files:read`. Add it under OAuth & Permissions, then reinstall the app."
_SIGN_IN = f"Slack asked for a sign-in, as it does when the app lacks {_SCOPE_REMEDY}"
_REFUSALS = {
    "access_denied": WITHHELD,
    "file_deleted": DELETED,
    "file_not_found": WITHHELD,
    "missing_scope": f"the app lacks {_SCOPE_REMEDY}",
    "not_visible": WITHHELD,
}


class SlackDownloads:
    """Fetches the details, the bytes and the transcript of a file."""

    def __init__(self, api: SlackApi) -> None:
        self._api = api
        self._api_url = api.client.base_url

    async def complete(self, file: SlackFile) -> SlackFile:
        """Return the file with its name and size, if Slack gives them at the first try.

        If it does not, `fetch` asks again.
        """
        if file.is_partial:
            with suppress(PlatformRefused, PlatformUnavailable, RateLimited):
                return await self._fetch_info(file)
        return file

    async def fetch(self, file: SlackFile, limit: int) -> bytes:
        """Return at most `limit` + 1 bytes of a file. Raises only a `Problem`, with the cause."""
        try:
            with anyio.fail_after(DOWNLOAD_SECONDS):
                return await self._fetch(file, limit)
        except TimeoutError:
            cause = f"Slack did not deliver it within {DOWNLOAD_SECONDS} s."
        except SlackRefused as refusal:
            cause = _REFUSALS.get(refusal.code, str(refusal))
        except (RateLimited, PlatformUnavailable):
            cause = "Slack is not answering. Try again later."
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Name only the type, because the error's own text can hold a signed address.
            cause = f"the download from Slack failed ({type(error).__name__})."
        raise Problem(cause)

    async def transcript(self, clip: SlackFile, deadline: float) -> str:
        """Return what is said in a clip, or as much as Slack has written down by the deadline."""
        with (
            anyio.CancelScope(deadline=deadline),
            suppress(Problem, PlatformUnavailable, RateLimited),
        ):
            while clip.transcript and clip.transcript.pending:  # as when it was just recorded
                await anyio.sleep(POLL_SECONDS)
                clip = await self._fetch_info(clip)
            if clip.transcript and clip.transcript.url and not clip.transcript.is_whole:
                subtitles = replace(clip, url=clip.transcript.url, size=None)
                if words := _parse_vtt(await self.fetch(subtitles, _TRANSCRIPT_BYTES)):
                    return words
        if not (clip.transcript and clip.transcript.start):
            return "[Slack has no transcript of it.]"
        rest = "" if clip.transcript.is_whole else " [The rest could not be read.]"
        return clip.transcript.start + rest

    async def _fetch(self, file: SlackFile, limit: int) -> bytes:
        if file.is_partial:
            file = await with_retries(lambda: self._fetch_info(file))
        if file.unreadable or not file.url:
            raise Problem(file.unreadable or "Slack offers no download of it.")
        if file.external or not may_have_token(file.url, self._api_url):
            raise Problem("it is kept outside Slack.")
        data, served_as_html = await self._download(file.url, limit)
        is_page = served_as_html or data[:14].lower() == b"<!doctype html"
        if is_page and len(data) != file.size:
            # The sign-in page comes with status 200. Only the Web API tells it from a real page.
            await with_retries(lambda: self._fetch_info(file))
            if served_as_html and not file.html:
                raise Problem("Slack sent a web page in its place.")
        return data

    async def _fetch_info(self, file: SlackFile) -> SlackFile:
        return parse_file((await self._api.read("files.info", file=file.id))["file"])

    async def _download(self, url: str, limit: int) -> tuple[bytes, bool]:
        """Return the bytes at an address, and whether they were served as HTML."""
        headers = {"Authorization": f"Bearer {self._api.client.token}"}
        async with aiohttp.ClientSession() as http:
            for _ in range(MAX_REDIRECTS + 1):
                request = http.get(
                    url, headers=headers, proxy=proxy_for(url), allow_redirects=False
                )
                async with request as response:
                    if response.status == 200:
                        return await _read_at_most(
                            response, limit + 1
                        ), response.content_type == "text/html"
                    url = _redirect_target(url, response)
                if not may_have_token(url, self._api_url):
                    headers = {}
        raise Problem("Slack redirected the download too often.")


def may_have_token(url: str, api_url: str) -> bool:
    """Return whether the bot token may be sent to this address."""
    # The whole authority is compared, so a port or a user name cannot disguise another host.
    origin = urlsplit(url)[:2]
    return origin == urlsplit(api_url)[:2] or origin in {("https", host) for host in _FILE_HOSTS}


def _parse_vtt(vtt: bytes) -> str:
    cues = _CUE.findall(vtt.decode(errors="replace").replace("\r\n", "\n"))
    lines = (line.removeprefix("- ") for cue in cues for line in cue.splitlines())
    rest = " [The rest is too long.]" if len(vtt) > _TRANSCRIPT_BYTES else ""
    return html.unescape(" ".join(lines)) + rest


def _redirect_target(url: str, response: aiohttp.ClientResponse) -> str:
    """Return where a response other than 200 redirects to, or raise a `Problem` with the cause."""
    if response.status in (401, 403):
        raise Problem(
            f"the download was refused. Check any proxy, and that the app has {_SCOPE_REMEDY}"
        )
    if response.status in (404, 410):
        raise Problem(DELETED)
    if response.status // 100 != 3 or "Location" not in response.headers:
        raise Problem(f"Slack answered the download with HTTP {response.status}.")
    target = urlsplit(urljoin(url, response.headers["Location"]))
    if "redir" in parse_qs(target.query):
        raise Problem(_SIGN_IN)
    if target.scheme not in ("https", urlsplit(url).scheme):
        raise Problem("Slack redirected the download to an insecure address.")
    return target.geturl()


async def _read_at_most(response: aiohttp.ClientResponse, size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (chunk := await response.content.read(size - len(data))):
        data += chunk
    return bytes(data)
