"""Reads the requests of the `forkbot` command. Whatever a sandbox sends is untrusted."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from bot.agent.messages import Frozen
from bot.problem import Problem
from bot.workspace.api import (
    Fetch,
    FetchLfs,
    HostCall,
    McpCall,
    McpSearch,
    Propose,
    ProposeComment,
    ProposeSetup,
    ProposeThread,
    ReadForge,
    Remember,
    ReportFinding,
    Send,
    SuggestSetup,
)
from bot.workspace.inside.lfs import LfsPointer
from bot.workspace.inside.tool_server.host_calls import MAX_SENT_FILE

_MAX_NAME = 200

_Number = Annotated[int, Field(gt=0, lt=1 << 31)]


class _Request(Frozen):
    size: int
    """The size of the data that follows. It shows whether the caller was killed half way."""


class _Send(_Request):
    type: Literal["send"]
    name: str


class _Propose(_Request):
    type: Literal["propose"]
    title: str = Field(max_length=256)
    description: str = Field(max_length=60_000)


class _Remember(_Request):
    type: Literal["remember"]
    text: str


class _SuggestSetup(_Request):
    type: Literal["suggest_setup"]


class _ProposeSetup(_Request):
    type: Literal["propose_setup"]
    setup: str
    start: str
    check: str
    hosts: tuple[str, ...] = Field(max_length=100)


class _ProposeThread(_Request):
    type: Literal["propose_thread"]
    repo: str
    prompt: str


class _ProposeComment(_Request):
    type: Literal["propose_comment"]
    number: _Number | None
    is_issue: bool
    reply_to: str | None = Field(max_length=200)
    text: str = Field(max_length=60_000)


class _ReportFinding(_Request):
    type: Literal["report_finding"]
    path: str = Field(max_length=1000)
    line: _Number
    text: str = Field(max_length=60_000)
    command: str = Field(max_length=60_000)


class _ReadForge(_Request):
    type: Literal["read_forge"]
    what: Literal["pr", "issue", "checks"]
    number: _Number | None


class _Fetch(_Request):
    type: Literal["fetch"]
    pull: _Number | None


class _FetchLfs(_Request):
    type: Literal["fetch_lfs"]


class _McpSearch(_Request):
    type: Literal["mcp_search"]
    words: tuple[str, ...] = Field(max_length=100)


class _McpCall(_Request):
    type: Literal["mcp_call"]
    server: str
    tool: str


_Proposal = _Propose | _ProposeComment | _ProposeSetup | _ProposeThread | _Remember
_Query = _ReadForge | _SuggestSetup | _Fetch | _FetchLfs | _McpSearch
_AnyRequest = _Proposal | _Query | _Send | _ReportFinding | _McpCall
_REQUEST: TypeAdapter[_AnyRequest] = TypeAdapter(
    Annotated[_AnyRequest, Field(discriminator="type")]
)


def parse_request(body: bytes) -> HostCall:
    """Return what a line of JSON and the data after it ask for, or raise a `Problem`."""
    line, _, data = body.partition(b"\n")
    try:
        request = _REQUEST.validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        place = f"{str(first['loc'][-1])[:40]}: " if first["loc"] else ""
        raise Problem(f"That is not a valid request ({place}{first['msg'][:200]}).") from None
    if request.size != len(data):
        raise Problem("Only a part of the request arrived.")
    match request:
        case _Send(name=name):
            if not 0 < len(data) <= MAX_SENT_FILE:
                raise Problem("A file must have 1 byte to 8 MB.")
            return Send(_file_name(name), data)
        case _Propose(title=title, description=description):
            return Propose(" ".join(title.replace("\0", "").split()), description.replace("\0", ""))
        case _Remember(text=text):
            return Remember(text)
        case _SuggestSetup():
            return SuggestSetup()
        case _ProposeSetup():
            return ProposeSetup(request.setup, request.start, request.check, request.hosts)
        case _McpSearch():
            return McpSearch(request.words)
        case _McpCall():
            return McpCall(request.server, request.tool, data.decode(errors="replace"))
        case _ProposeThread():
            return ProposeThread(request.repo, request.prompt)
        case _ProposeComment():
            text = request.text.replace("\0", "")
            return ProposeComment(request.number, request.is_issue, request.reply_to, text)
        case _ReportFinding():
            text = request.text.replace("\0", "")
            return ReportFinding(request.path, request.line, text, request.command)
        case _ReadForge():
            return ReadForge(request.what, request.number)
        case _Fetch(pull=pull):
            return Fetch(pull)
        case _FetchLfs():
            return FetchLfs(tuple(filter(None, map(LfsPointer.parse, data.split(b"\0")))))


def _file_name(path: str) -> str:
    """Return a printable file name. A long one keeps its end, which shows the file's type."""
    name = path.rpartition("/")[2][-_MAX_NAME:]
    name = "".join(c if c.isprintable() and c != "\\" else "_" for c in name).strip()
    return name if name.strip(".") else "file"
