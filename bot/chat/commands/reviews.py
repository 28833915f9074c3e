"""`!review`, its button and its jobs. Each imports its code late, so an idle bot has none."""

from bot.chat.events import ButtonEvent
from bot.chat.job_records import FinishReview, PostReview, StartReview
from bot.chat.jobs import Job, JobResult
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.forge.forges import Forges


async def review(request: Request) -> None:
    """Have the agent review a pull request."""
    from bot.chat.reviews.requests import request_review

    await request_review(request)


async def press_post(request: Request, click: ButtonEvent, name: str) -> None:
    from bot.chat.reviews.requests import request_posting

    request_posting(request, name)


async def start(forges: Forges, thread: Thread, job: Job[StartReview]) -> JobResult:
    from bot.chat.reviews.start import start_review

    return await start_review(forges, thread, job)


async def finish(forges: Forges, thread: Thread, job: Job[FinishReview]) -> JobResult:
    from bot.chat.reviews.finish import finish_review

    return await finish_review(forges, thread, job)


async def post(forges: Forges, thread: Thread, job: Job[PostReview]) -> JobResult:
    from bot.chat.reviews.posting import post_review

    return await post_review(forges, thread, job)
