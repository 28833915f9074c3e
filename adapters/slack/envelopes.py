"""What comes over the socket, passed through Bolt."""

import logging
import re
from collections.abc import Callable

from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltRequest
from slack_bolt.authorization import AuthorizeResult

from adapters.slack.api import Json, web_client
from adapters.slack.payloads import FORK_SHORTCUT

log = logging.getLogger(__name__)

_bolt_log = logging.getLogger(f"{__name__}.bolt")
_bolt_log.setLevel(logging.ERROR)  # Bolt warns that it leaves SLACK_BOT_TOKEN unused


class Envelopes:
    def __init__(self, api_url: str, deliver: Callable[[Json], None]) -> None:
        self._app = _bolt_app(api_url, deliver)

    async def take(self, envelope: Json) -> bool:
        """Whether to acknowledge it. Never raises: the connection outlives any one envelope."""
        try:
            request = AsyncBoltRequest(mode="socket_mode", body=envelope["payload"])
            return (await self._app.async_dispatch(request)).status == 200
        except Exception:
            log.exception("Dropped an envelope of an unexpected shape")
            return False


def _bolt_app(api_url: str, deliver: Callable[[Json], None]) -> AsyncApp:
    async def authorize() -> AuthorizeResult:
        # Bolt's own check calls Slack at the first payload, and later ones would overtake it.
        return AuthorizeResult(enterprise_id=None, team_id=None)

    async def listener(ack: AsyncAck, body: Json) -> None:
        await ack()
        try:
            deliver(body)
        except (AttributeError, KeyError, TypeError):  # Bolt would take the ack back
            log.exception("Dropped a payload of an unexpected shape")

    app = AsyncApp(
        name="forkbot",
        logger=_bolt_log,
        client=web_client(api_url),
        authorize=authorize,
        process_before_response=True,
        request_verification_enabled=False,  # payloads on a socket are not signed
        ignoring_self_events_enabled=False,
    )
    # Slack sends again what is not acknowledged, so even what will be dropped needs a listener.
    anything = re.compile("")
    app.event(anything)(listener)
    app.command(anything)(listener)
    app.action(anything)(listener)
    app.message_shortcut(FORK_SHORTCUT)(listener)
    return app
