"""The floor: a bare slack-bolt bot that streams a model's answer into a post."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator

import aiohttp
from slack_bolt.adapter.socket_mode.async_handler import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.web.async_client import AsyncWebClient


async def stream(http: aiohttp.ClientSession, prompt: str) -> AsyncIterator[str]:
    headers = {"x-api-key": os.environ["TEST_MODEL_KEY"], "anthropic-version": "2023-06-01"}
    messages = [{"role": "user", "content": prompt}]
    body = {"model": "test-model", "max_tokens": 4096, "stream": True, "messages": messages}
    async with http.post(f"{os.environ['MODEL_URL']}/messages", json=body, headers=headers) as sse:
        sse.raise_for_status()
        async for line in sse.content:
            if line.startswith(b"data:"):
                yield json.loads(line[5:]).get("delta", {}).get("text", "")


async def main() -> None:
    http = aiohttp.ClientSession()
    slack = AsyncWebClient(os.environ["SLACK_BOT_TOKEN"], os.environ["SLACK_URL"], session=http)
    slack.retry_handlers.append(AsyncRateLimitErrorRetryHandler(max_retry_count=5))
    app = AsyncApp(client=slack)

    @app.event("app_mention")
    async def answer(event: dict[str, str]) -> None:
        channel, thread = event["channel"], event.get("thread_ts", event["ts"])
        post, text, shown, shown_at = None, "", "", 0.0
        async for delta in stream(http, event["text"]):
            text += delta
            if text == shown or time.monotonic() < shown_at + 1:
                continue
            if post:
                await slack.chat_update(channel=channel, ts=post["ts"], text=text)
            else:
                post = await slack.chat_postMessage(channel=channel, thread_ts=thread, text=text)
            shown, shown_at = text, time.monotonic()
        if post and text != shown:
            await slack.chat_update(channel=channel, ts=post["ts"], text=text)

    @app.event("message")
    async def acknowledge() -> None:
        """Bolt acknowledges only the events that have a listener."""

    await AsyncSocketModeHandler(app, os.environ["SLACK_APP_TOKEN"]).connect_async()
    print("Connected to Slack.", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
