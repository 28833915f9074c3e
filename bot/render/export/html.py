"""An account as one web page, with no script and nothing to fetch."""

from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bot.render import phrases
from bot.render.export.account import Account, moment
from bot.render.export.highlighting import Highlighter
from bot.render.export.prose import Prose

_PACKAGE = "bot.render.export"


def as_html(account: Account) -> Iterator[str]:
    style = files(_PACKAGE).joinpath("templates/page.css").read_text("utf-8")
    highlighter = Highlighter(sparing=bool(account.shortened))
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "code": highlighter.code,
        "rows": highlighter.diff,
        "prose": Prose(highlighter).as_html,
        "moment": moment,
        "kind": lambda item: type(item).__name__,
    }
    environment.globals["phrases"] = phrases
    digest = b64encode(sha256(style.encode()).digest()).decode()
    page = environment.get_template("page.html")
    return page.generate(account=account, style=Markup(style), style_digest=digest)
