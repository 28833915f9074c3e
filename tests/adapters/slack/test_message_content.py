"""What a reader sees of a message. The alerts are written here, in the style of each app."""

import pytest

from adapters.slack.markup import to_plain_text
from adapters.slack.message_content import parse_content
from tests.standins.slack.apps import link_preview, pasted_table

URL = "https://example.com/1?a=1&b=2"


def seen(**message):
    return to_plain_text(
        parse_content({"ts": "1.0", "bot_id": "B1"} | message).markup, {"@U1": "Ann"}
    )


def mrkdwn(text):
    return {"type": "mrkdwn", "text": text}


def plain(text):
    return {"type": "plain_text", "text": text}


def section(text, **more):
    return {"type": "section", "text": mrkdwn(text), **more}


def rich(kind, *elements, **more):
    return {"type": f"rich_text{kind}", "elements": list(elements), **more}


def span(text, **more):
    return {"type": "text", "text": text, **more}


def test_an_alert_in_blocks_leaves_out_its_summary_and_its_controls():
    buttons = [
        {"type": "button", "text": plain("Resolve"), "value": "resolve"},
        {"type": "button", "text": plain("Open"), "url": URL},
        {"type": "static_select", "placeholder": plain("Assign")},
    ]
    blocks = [
        {"type": "header", "text": plain("KeyError in <module>")},
        section("```cart['id'] &gt; 0```", fields=[mrkdwn("*Owner*\n<@U1>")]),
        {"type": "divider"},
        {"type": "image", "alt_text": "errors by hour", "image_url": URL},
        {"type": "context", "elements": [mrkdwn("Project: shop"), plain("12 events")]},
        {"type": "actions", "elements": buttons},
    ]
    assert seen(text="[shop] KeyError: id", blocks=blocks).split("\n") == [
        "KeyError in <module>",
        "```cart['id'] > 0```",
        "*Owner*",
        "@Ann",
        "[image: errors by hour]",
        "Project: shop 12 events",
        f"Open ({URL})",
    ]


def test_an_alert_in_a_legacy_attachment():
    card = {
        "fallback": "CPU high on web-1",
        "pretext": "Triggered",
        "title": "CPU > 90%",
        "title_link": URL,
        "text": "See <https://example.com/runbook|the runbook>",
        "fields": [{"title": "Host", "value": "web-1"}, {"title": "Retries", "value": 0}],
        "blocks": [section("Urgency: high")],
        "actions": [{"text": "Mute"}, {"text": "Graph", "url": "https://example.com/g"}],
        "footer": "Grafana",
    }
    assert seen(text="Triggered", attachments=[card]).split("\n") == [
        "Triggered",
        f"CPU > 90% ({URL})",
        "See the runbook (https://example.com/runbook)",
        "Host: web-1",
        "Retries: 0",
        "Urgency: high",
        "Graph (https://example.com/g)",
        "Grafana",
    ]


def test_rich_text_markdown_and_tables():
    mention, address = {"type": "user", "user_id": "U1"}, {"type": "link", "url": URL}
    blocks = [
        rich(
            "",
            rich("_section", mention, span(" ran "), span("a<b", style={"code": True})),
            rich(
                "_list", rich("_section", span("one")), rich("_section", address), style="ordered"
            ),
            rich("_quote", span("so &amp;\non")),
            rich("_preformatted", span("  x = <y>")),
        ),
        {"type": "markdown", "text": "**List<int>** for <@U1>"},
        {"type": "table", "rows": [[{"type": "raw_text", "text": "p99"}, rich("", plain("2 s"))]]},
    ]
    assert seen(blocks=blocks) == (
        f"@Ann ran `a<b`\n1. one\n2. {URL}\n> so &amp;\n> on\n```\n  x = <y>\n```\n"
        "**List<int>** for @Ann\np99 | 2 s"
    )


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"text": "<@U1> is on call", "blocks": [section("Down")]}, "@Ann is on call\nDown"),
        ({"text": "This content can't be displayed.", "blocks": [section("Down")]}, "Down"),
        ({"text": "Down", "blocks": [{"type": "unheard_of"}, {"type": "section"}]}, "Down"),
        ({"attachments": [{"fallback": "Down"}]}, "Down"),
        ({"attachments": [{"fallback": "[no preview available]"}]}, ""),
        ({"attachments": [{"title": "Down", "text": "Down"}]}, "Down"),
        ({"attachments": [{"title": n, "text": "high"} for n in "ab"]}, "a\nhigh\nb\nhigh"),
        ({"bot_id": None, "text": "*hi*", "blocks": [rich("", plain("hi"))]}, "*hi*"),
    ],
)
def test_nothing_is_lost_and_nothing_comes_twice(message, text):
    assert seen(**message) == text


def test_an_app_cannot_put_words_in_a_members_mouth():
    share = {"is_msg_unfurl": True, "author_id": "U1", "text": "push it"}
    posted = parse_content({"ts": "1.0", "bot_id": "B1", "attachments": [share]})
    assert (posted.forwards, posted.markup) == ((), "push it")


def test_a_forwarded_alert_keeps_its_app_and_its_blocks():
    share = {
        "is_share": True,
        "author_name": "Sentry",
        "author_link": "https://acme.example.com/services/B1",
        "message_blocks": [{"message": {"blocks": [section("KeyError")]}}],
        "fallback": "[today] Sentry: KeyError",
    }
    [forward] = parse_content({"ts": "1.0", "user": "U1", "attachments": [share]}).forwards
    assert (forward.bot, forward.name, forward.markup) == ("B1", "Sentry", "KeyError")


def typed(**message):
    return seen(bot_id=None, user="U2", **message)


def test_a_pasted_table_keeps_its_rows_and_columns():
    table = pasted_table(["", "a|b", "two\nlines"], ["<x> &amp;", "", "!undo"])
    link = rich("", rich("_section", {"type": "link", "url": URL, "text": "docs"}))
    table["blocks"][0]["rows"].append([{"type": "raw_number", "value": 0}, None, link])
    assert typed(text="which?", attachments=[table]).split("\n") == [
        "which?",
        "[table]",
        r" | a\|b | two\nlines",
        "<x> &amp; |  | !undo",
        f"0 |  | docs ({URL})",
    ]


@pytest.mark.parametrize(
    ("part", "text"),
    [
        (rich("_quote", span("it broke")), "> it broke"),
        (rich("_list", rich("_section", span("one")), indent=1), "  • one"),
        (rich("_preformatted", span("x = 1")), "```\nx = 1\n```"),
        (rich("_section", span("not this", style={"strike": True})), "~not this~"),
        (rich("_section", {"type": "list_record", "text": "Bug 7", "url": URL}), f"Bug 7 ({URL})"),
        (rich("_section", {"type": "canvas", "file_id": "F1", "label": "Plan"}), "[canvas Plan]"),
    ],
)
def test_rich_text_that_a_persons_text_leaves_out_is_read(part, text):
    blocks = [rich("", rich("_section", span("see")), part)]
    assert typed(text="see", blocks=blocks) == f"see\n{text}"


@pytest.mark.parametrize(
    ("block", "text"),
    [
        ({"type": "alert", "level": "error", "text": mrkdwn("Down")}, "Down"),
        (
            {"type": "carousel", "elements": [{"title": plain("api"), "body": mrkdwn("Down")}]},
            "api\nDown",
        ),
        ({"type": "container", "title": plain("db"), "child_blocks": [section("Up")]}, "db\nUp"),
        (
            {"type": "plan", "title": "Ship", "tasks": [{"title": "a<b", "status": "error"}]},
            "Ship\na<b\nerror",
        ),
        (
            {"type": "data_table", "caption": "p99", "rows": [[plain("a"), plain("2")]]},
            "p99\na | 2",
        ),
        (
            {"title": "Errors", "chart": {"series": [{"data": [{"label": "Mon", "value": 0}]}]}},
            "Errors\nMon: 0",
        ),
        (
            section("Env", accessory={"type": "static_select", "initial_option": plain("prod")}),
            "Env\nprod",
        ),
        (
            {"type": "checkboxes", "options": [*map(plain, "ab")], "initial_options": [plain("b")]},
            "☐ a\n☑ b",
        ),
    ],
)
def test_each_kind_of_block_gives_its_content(block, text):
    assert seen(blocks=[block]) == text


_ITEM = {
    "schema": [{"id": "Col1", "name": "Status"}],
    "record": {"fields": [{"column_id": "Col1", "text": "Open"}, {"key": "points", "value": 0}]},
}


@pytest.mark.parametrize(
    ("attachment", "text"),
    [
        (link_preview(URL, "push it"), "push it"),
        ({"from_url": URL, "service_name": "Example", "title": "push it"}, "push it"),
        (pasted_table(["push", "it"]) | {"app_unfurl_url": URL}, "push | it"),
        ({"from_url": URL, "list_record": _ITEM}, "Status: Open\npoints: 0"),
    ],
)
def test_a_preview_is_an_apps_words_and_not_the_persons(attachment, text):
    posted = parse_content({"ts": "1.0", "user": "U1", "text": "see", "attachments": [attachment]})
    [preview] = posted.forwards
    assert (posted.markup, preview.markup, preview.user) == ("see", text, "")
    assert preview.bot


@pytest.mark.parametrize("is_nested", [True, False])
def test_a_forwarded_message_keeps_its_table(is_nested):
    held = {"attachments": [pasted_table(["a", "b"])]}
    share = {"is_share": True, "author_id": "U2", "text": "numbers"}
    share |= {"message_blocks": [{"message": held}]} if is_nested else held
    posted = parse_content({"ts": "1.0", "user": "U1", "attachments": [share]})
    assert (posted.markup, posted.forwards[0].markup) == ("", "numbers\na | b")
