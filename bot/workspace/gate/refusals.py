"""Each way in which the gate turns a request down, in words for the model."""

from http import HTTPStatus

from bot.workspace.gate.hosts import Target


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(f"[Network: {reason}]")
        self.status = status


class PrivateAddress(Refusal):
    """Only a setting can allow the target. A person's answer in the thread cannot."""

    def __init__(self, target: Target) -> None:
        super().__init__(
            HTTPStatus.FORBIDDEN,
            f"{target} is refused, because its address is private. Only the operator can allow it, "
            "by listing it in allow_hosts.",
        )
        self.target = target


class Unreachable(Refusal):
    def __init__(self, target: Target, why: str) -> None:
        reason = f"{target} is allowed but cannot be reached: {why}."
        super().__init__(HTTPStatus.BAD_GATEWAY, reason)
        self.target, self.why = target, why


def pending(host: str) -> Refusal:
    return Refusal(
        HTTPStatus.FORBIDDEN,
        f"approval to reach {host} is pending; the team was asked in the thread. "
        "Do what you can without it, or end your answer; you will be told.",
    )


def denied(host: str) -> Refusal:
    return Refusal(
        HTTPStatus.FORBIDDEN,
        f"access to {host} is denied. Do not look for a way around that. "
        "Do what you can without it, and say what you needed it for.",
    )


def malformed(why: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, f"the proxy refused a request: {why}.")


def crowded(most: int) -> Refusal:
    return Refusal(
        HTTPStatus.SERVICE_UNAVAILABLE,
        f"at most {most} connections can be open at once. Run fewer downloads in parallel.",
    )
