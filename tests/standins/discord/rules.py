"""What Discord accepts in a request, and what it does with a message's text."""

import re

SUPPRESS_EMBEDS, EPHEMERAL = 4, 64
FILE_BYTES, REQUEST_BYTES = 10 << 20, 25 << 20
PING_EVERYTHING = {"parse": ["users", "roles", "everyone"], "replied_user": True}
SOME_EMOJI = {"100", "1234", "a", "b", "m", "o", "v", "x", "id", "key", "link", "+1", "8ball"}


class Refusal(Exception):
    def __init__(self, status, code, message):
        super().__init__(f"{code} {message}")
        self.status = status
        self.body = {"code": code, "message": message}


class Throttled(Refusal):
    """A limit that no header announces."""

    def __init__(self, seconds):
        super().__init__(429, 0, "You are being rate limited.")
        self.body |= {"retry_after": seconds, "global": False}


def require(condition, complaint):
    if not condition:
        raise Refusal(400, 50035, f"Invalid Form Body: {complaint}")


def units(text):
    return len(text.encode("utf-16-le")) // 2


def read_text(body):
    text = body.get("content") or ""
    require(units(text) <= 2000, "content must be 2000 or fewer in length")
    require(len(str(body.get("nonce", ""))) <= 25, "nonce must be 25 or fewer in length")
    require(not body.get("embeds"), "the stand-in takes no embeds")
    if not text.strip() and not body.get("components") and not body.get("attachments"):
        raise Refusal(400, 50006, "Cannot send an empty message")
    return text.strip()


def read_buttons(rows):
    """Each button's custom id, under its label."""
    require(len(rows) <= 5, "at most 5 rows")
    require(all(1 <= len(row["components"]) <= 5 for row in rows), "a row holds 1 to 5 buttons")
    buttons = [button for row in rows for button in row["components"]]
    for button in buttons:
        require(1 <= units(button.get("label", "")) <= 80, "a label has 1 to 80 characters")
        require(1 <= units(button.get("custom_id", "")) <= 100, "a custom id has 1 to 100")
    require(len({b["custom_id"] for b in buttons}) == len(buttons), "custom id is duplicated")
    return {button["label"]: button["custom_id"] for button in buttons}


def read_files(body, parts):
    """Each file's bytes, under its name. `parts` has (name, bytes) for each form field."""
    sizes = [len(data) for _, data in parts.values()]
    if max(sizes, default=0) > FILE_BYTES or sum(sizes) > REQUEST_BYTES:
        raise Refusal(413, 40005, "Request entity too large")
    require(len(parts) <= 10, "at most 10 files")
    listed = {f"files[{each['id']}]" for each in body.get("attachments", [])}
    require(listed == parts.keys(), "attachments and files[n] do not match")
    require(all(name for name, _ in parts.values()), "a file needs a filename")
    return dict(parts.values())


def read_name(body):
    name = body.get("name", "").strip()
    require(1 <= units(name) <= 100, "name must be between 1 and 100 in length")
    require(body.get("auto_archive_duration", 60) in (60, 1440, 4320, 10080), "archive duration")
    return name


def read_numbers(query, *names):
    require(query.keys() <= set(names), f"the stand-in takes only {names}")
    require(all(re.fullmatch("0|[1-9][0-9]*", value) for value in query.values()), "not a number")
    return {name: int(value) for name, value in query.items()}


def paged(messages, query):
    """The page of `messages` that is asked for. It is newest first in either direction."""
    numbers = read_numbers(query, "limit", "before", "after")
    limit = numbers.pop("limit", 50)
    require(1 <= limit <= 100, "limit must be between 1 and 100")
    require(len(numbers) <= 1, "before and after exclude each other")
    if "after" in numbers:
        return [m for m in messages if int(m.id) > numbers["after"]][:limit][::-1]
    return [m for m in messages if int(m.id) < numbers.get("before", 1 << 64)][-limit:][::-1]


def check_command(command):
    if command.get("type", 1) != 1:
        require(1 <= len(command["name"]) <= 32, "a name has 1 to 32 characters")
        return
    for part in command, *command.get("options", []):
        require(re.fullmatch(r"[-_a-z0-9]{1,32}", part["name"]), "command name is invalid")
        require(1 <= len(part["description"]) <= 100, "a description has 1 to 100 characters")


def mentioned_users(text):
    return list(dict.fromkeys(re.findall(r"<@!?(\d+)>", text)))


def mentioned_roles(text):
    return list(dict.fromkeys(re.findall(r"<@&(\d+)>", text)))


def pings(text, allowed, replied_to=None):
    """Whom a text notifies. `allowed` is that one request's allowed_mentions."""
    allowed = PING_EVERYTHING if allowed is None else allowed
    kinds, found = allowed.get("parse", []), []
    for kind, ids in ("users", mentioned_users(text)), ("roles", mentioned_roles(text)):
        require(not (kind in kinds and allowed.get(kind)), f"parse and {kind} exclude each other")
        listed = [str(each) for each in allowed.get(kind, [])]
        found += [each for each in ids if kind in kinds or each in listed]
    if "everyone" in kinds and re.search("@everyone|@here", text):
        found.append("everyone")
    if replied_to and allowed.get("replied_user") and replied_to not in found:
        found.append(replied_to)
    return found


def unfurls(text, flags):
    if flags & SUPPRESS_EMBEDS:
        return []
    prose = re.sub(r"```.*?```|`[^`]*`|<https?://\S+>", " ", text, flags=re.DOTALL)
    return re.findall(r"https?://[^\s)]+", prose)


def emoji(text):
    """Discord's apps replace shortcodes as they draw a message, except in code and addresses."""
    prose = re.sub(r"\\.|```.*?```|`[^`]*`|https?://[^\s>]+", " ", text, flags=re.DOTALL)
    return [name for name in re.findall(r":([^\s:]+)(?=:)", prose) if name in SOME_EMOJI]
