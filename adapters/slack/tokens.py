"""Whether the tokens are usable, and whose they are."""

from adapters.slack.api import Api
from adapters.slack.directory import Identity
from adapters.slack.failures import APP_TOKEN_REMEDY, BOT_TOKEN_REMEDY
from bot.problem import Problem


def check_tokens(bot_token: str, app_token: str) -> None:
    if bot_token.startswith("xapp-") and app_token.startswith("xoxb-"):
        raise Problem(
            "SLACK_BOT_TOKEN and SLACK_APP_TOKEN are swapped. "
            "The bot token starts with xoxb-, the app token with xapp-."
        )
    for token, remedy in (bot_token, BOT_TOKEN_REMEDY), (app_token, APP_TOKEN_REMEDY):
        if not (token and token.isascii() and token.isprintable()):
            raise Problem(f"A Slack token is empty or has stray characters. {remedy}")


async def identify(api: Api) -> Identity:
    answer = await api.read_patiently("auth.test")
    if not answer.get("bot_id"):
        raise Problem(f"SLACK_BOT_TOKEN belongs to a person, not a bot. {BOT_TOKEN_REMEDY}")
    api.bot_name = answer.get("user") or "forkbot"
    return Identity(
        user=answer["user_id"],
        name=api.bot_name,
        team=answer["team_id"],
        team_name=answer["team"],
        url=answer["url"],
        bot=answer["bot_id"],
    )
