"""The page in Chromium, with markup in every text that people, models and files bring."""

import shlex
import shutil

import pytest
from playwright.async_api import async_playwright

from bot.agent.messages import Thinking
from bot.branches.history import fork
from bot.branches.records import AttachedFile
from bot.branches.titles import retitle
from bot.chat.export import export_session
from bot.render.export.formats import ExportFormat
from tests.bot.branches.project import work
from tests.bot.chat.export.logs import PICTURE, add_prompt, add_reply, add_tool_call

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
SHORT = '"></title><img src=x.png onerror=ran=1>'
MARKUP = f"{SHORT}</pre></details><script>ran=1</script><link rel=stylesheet href=x.css>"
LINKS = "[a](javascript:ran=1) <javascript:ran=1> ![b](x.png) [c](#d) [e](https://example.com/)"
SMUGGLE = "document.body.appendChild(document.createElement('script')).text = 'ran=2'"


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
async def test_the_page_shows_text_as_text_folds_calls_and_has_a_dark_side(project, tmp_path):
    branch = await project.start({})
    named = shlex.quote(f"{SHORT.replace('/', '')}.py")
    await work(branch, f"echo {shlex.quote(f'import os  # {MARKUP}')} > {named}")
    child = await fork(branch, 1)
    for each in (branch, child):
        retitle(each, SHORT)
    add_prompt(
        child, MARKUP, speaker=MARKUP, files=(AttachedFile(name=SHORT),), images={"a": PICTURE}
    )
    add_tool_call(child, MARKUP, f"FOLDED {MARKUP}", path=MARKUP + "x" * 300)
    add_tool_call(
        child, "edit", "Done.", path="a.html", edits=[{"oldText": MARKUP, "newText": MARKUP}]
    )
    table = "| a |\n|--:|\n| 1 |"
    add_reply(
        child, Thinking(text=MARKUP), f"{MARKUP}\n\n{LINKS}\n\n{table}\n\n```{SHORT}\n{MARKUP}"
    )
    file = tmp_path / "export.html"
    file.write_bytes((await export_session(branch, ExportFormat.HTML)).data)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = await browser.new_page(color_scheme="light", viewport={"width": 360, "height": 700})
        fetched, complaints = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))  # of the policy too
        await page.goto(file.as_uri())

        async def each(selector, what):
            return await page.eval_on_selector_all(selector, f"all => all.map(it => {what})")

        assert await page.title() == f"{SHORT} · forkbot"
        assert await each("script, [onerror], body link", "it.outerHTML") == []
        assert await each("img", "it.naturalWidth") == [40]
        assert await each(".reply a", "it.href") == ["https://example.com/"]
        assert await each("nav a, a.fork", "!!document.querySelector(it.hash)") == [True] * 3
        assert (await each(".reply pre", "it.textContent"))[-1] == MARKUP
        assert await each(".change .added", "it.textContent") == [f"import os  # {MARKUP}"]

        output = page.get_by_text("FOLDED")
        assert not await output.is_visible()
        await page.locator(".step", has=output).locator("summary").click()
        assert await output.is_visible() and await output.text_content() == f"FOLDED {MARKUP}"
        assert await page.evaluate("document.documentElement.scrollWidth") == 360

        async def brightness():
            [style] = await each("body", "({...getComputedStyle(it)})")
            colours = style["backgroundColor"], style["color"]
            return [sum(map(int, colour[4:-1].split(","))) for colour in colours]

        paper, ink = await brightness()
        assert len({*await each("body, .change .kn", "getComputedStyle(it).color")}) == 2
        await page.emulate_media(color_scheme="dark")
        dark_paper, dark_ink = await brightness()
        assert min(paper, dark_ink) > 600 and max(ink, dark_paper) < 150

        assert [url for url in fetched if not url.startswith("data:")] == [file.as_uri()]
        assert complaints == []
        # Even if markup did get in, the policy would not let it run.
        await page.evaluate(SMUGGLE)
        assert await page.evaluate("window.ran") is None
        await browser.close()
