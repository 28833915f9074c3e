"""Anthropic's Messages API."""

import json
import re
from base64 import b64decode
from itertools import groupby

from ..prefix import Prefix
from .checks import NAME, image, listed, one_of, only, refuse, require

_FIELDS = """model messages max_tokens stream system tools tool_choice cache_control thinking
    output_config metadata stop_sequences service_tier"""
_TOOL_FIELDS = "type name description input_schema cache_control strict eager_input_streaming"
_BLOCK_FIELDS = {
    "text": "type text cache_control citations",
    "image": "type source cache_control",
    "tool_use": "type id name input cache_control caller",
    "tool_result": "type tool_use_id content is_error cache_control",
    "thinking": "type thinking signature",
    "redacted_thinking": "type data",
}
_THINKING_FIELDS = {
    "adaptive": "type display block_binding",
    "enabled": "type display block_binding budget_tokens",
    "between_tools": "type",
    "disabled": "type",
}
_MAGIC = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
_MOST_OUTPUT = {
    r"claude-3-5": 8192,
    r"claude-opus-4-(1|2025)": 32_000,
    r"claude-\w+-4-(5|2025)": 64_000,
    r"claude-": 128_000,
}
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


def read(request, signatures):
    body = request.body
    if request.vertex:
        require(body["anthropic_version"] == "vertex-2023-10-16", "anthropic_version: is invalid")
        only(body, _FIELDS.replace("model", "anthropic_version"), "body")
    else:
        require(request.headers.get("anthropic-version"), "anthropic-version: header is required")
        only(body, _FIELDS, "body")
    require(body["max_tokens"] >= 1, "max_tokens: must be at least 1")
    _check_output_limit(request)
    _check_thinking(request)
    system = listed(body.get("system") or [])
    request.system = "".join(_text(block) for block in system)
    for tool in body.get("tools", []):
        _read_tool(request, tool)

    turns = _turns(body["messages"])
    blocks = [block for _, turn in turns for block in turn]
    marked = [body, *system, *body.get("tools", []), *blocks]
    count = sum(bool(each.get("cache_control")) for each in marked)
    require(count <= 4, f"a maximum of 4 blocks with cache_control may be provided, found {count}")
    _check_lifetimes([*body.get("tools", []), *system, *blocks, body])
    for role, turn in turns:
        for block in turn:
            _read_block(request, role, block)
    _check_calls(turns)
    _check_signatures(request, turns, signatures)


def _check_output_limit(request):
    asked = request.body["max_tokens"]
    most = next((n for name, n in _MOST_OUTPUT.items() if re.match(name, request.model)), asked)
    words = "which is the maximum allowed number of output tokens"
    require(asked <= most, f"max_tokens: {asked} > {most}, {words} for {request.model}")


def _check_lifetimes(in_order):
    markers = [each["cache_control"] for each in in_order if each.get("cache_control")]
    for marker in markers:
        only(marker, "type ttl", "cache_control")
        one_of(marker, "ttl", ("5m", "1h"))
    lifetimes = [marker.get("ttl", "5m") for marker in markers]
    require(lifetimes == sorted(lifetimes), "a ttl='1h' block must not come after a ttl='5m' one")


def _check_thinking(request):
    body, thinking = request.body, request.body.get("thinking")
    output = body.get("output_config", {})
    one_of(output, "effort", ("low", "medium", "high", "xhigh", "max"))
    budgets_only = request.model.startswith("claude-haiku-4")
    require(not (budgets_only and "effort" in output), "this model does not support effort")
    if thinking is None:
        return
    modes = tuple(_THINKING_FIELDS)
    if budgets_only:
        modes = ("enabled", "disabled")
    elif re.match(r"claude-(opus-5-[5-9]|sonnet-5-[6-9]|fable)", request.model):
        modes = ("adaptive",)
    elif re.match(r"claude-sonnet-5-5", request.model):
        modes = ("adaptive", "between_tools")
    require(thinking["type"] in modes, f"thinking.type: this model takes one of {modes}")
    only(thinking, _THINKING_FIELDS[thinking["type"]], "thinking")
    one_of(thinking, "display", ("summarized", "omitted", "updates", "titles"))
    if thinking["type"] == "enabled":
        fits = 1024 <= thinking["budget_tokens"] < body["max_tokens"]
        require(fits, "thinking.budget_tokens: must be at least 1024 and less than max_tokens")
    if "block_binding" in thinking:
        betas = request.headers.get("anthropic-beta", "")
        require(_BINDING_BETA in betas, f"thinking.block_binding: needs the beta {_BINDING_BETA}")
        one_of(thinking["block_binding"], "prefix_mismatch_behavior", ("error", "drop_block"))


def _read_tool(request, tool):
    only(tool, _TOOL_FIELDS, "tools")
    require(NAME.fullmatch(tool["name"]), "tools.name: does not match the pattern")
    require(tool["input_schema"]["type"] == "object", "tools.input_schema: must be an object")
    require(tool["name"] not in request.tools, "tools: names must be unique")
    request.tools.append(tool["name"])
    request.also_read.append(json.dumps(tool))


def _turns(messages):
    """The vendor joins neighbouring messages of one role."""
    require(messages, "messages: at least one message is required")
    for message in messages:
        only(message, "role content", "messages")
        require(message["role"] in ("user", "assistant"), f"unexpected role {message['role']}")
        require(message["content"], "messages must have non-empty content")
        last = listed(message["content"])[-1]
        require(last["type"] != "thinking", "the final block of a message cannot be thinking")
    require(messages[-1]["role"] == "user", "the conversation must end with a user message")
    return [
        (role, [block for message in group for block in listed(message["content"])])
        for role, group in groupby(messages, lambda message: message["role"])
    ]


def _read_block(request, role, block):
    require(block["type"] in _BLOCK_FIELDS, f"unknown block type {block['type']}")
    only(block, _BLOCK_FIELDS[block["type"]], block["type"])
    match role, block["type"]:
        case _, "text":
            (request.prompts if role == "user" else request.answers).append(_text(block))
        case "user", "image":
            request.images.append(_image(block["source"]))
        case "user", "tool_result":
            parts = listed(block.get("content") or [])
            images = [_image(part["source"]) for part in parts if part["type"] == "image"]
            if block.get("is_error"):
                require(parts, "content cannot be empty if is_error is true")
                require(not images, "all content must be of type text if is_error is true")
            request.images += images
            # A bare string may be blank, where a text block may not.
            if isinstance(block.get("content"), str):
                request.results.append(block["content"])
            else:
                request.results.append("".join(_text(p) for p in parts if p["type"] != "image"))
        case "assistant", "tool_use":
            require(NAME.fullmatch(block["id"]), "tool_use.id: does not match the pattern")
            require(1 <= len(block["name"]) <= 200, "tool_use.name: must have 1 to 200 characters")
            require(isinstance(block["input"], dict), "tool_use.input: must be an object")
            request.also_read.append(block["name"] + json.dumps(block["input"]))
        case "assistant", "thinking":
            request.also_read.append(block["thinking"])
        case "assistant", "redacted_thinking":
            refuse("invalid data in redacted_thinking block")  # none is ever issued here
        case _:
            refuse(f"a {block['type']} block is not allowed for the role {role}")


def _text(block):
    require(block["text"].strip(), "text content blocks must be non-empty")
    return block["text"]


def _image(source):
    require(source["type"] == "base64", "image.source.type: must be base64")
    data = image(source["media_type"], source["data"])
    require(len(data) <= 10 * 2**20, "image exceeds 10 MB maximum")
    start = b64decode(data[:8])
    for magic, media_type in _MAGIC.items():
        if start.startswith(magic):
            require(media_type == source["media_type"], "image does not match its media type")
    return data


def _check_calls(turns):
    seen, waiting = set(), []
    for role, blocks in turns:
        for block in blocks:
            if block["type"] == "tool_use":
                require(block["id"] not in seen, "tool_use ids must be unique")
                seen.add(block["id"])
                waiting.append(block["id"])
            elif block["type"] == "tool_result":
                require(block["tool_use_id"] in waiting, "tool_result without tool_use")
                waiting.remove(block["tool_use_id"])
            elif role == "user":  # the results must come first
                require(not waiting, f"tool_use without tool_result: {waiting}")
        require(role == "assistant" or not waiting, f"tool_use without tool_result: {waiting}")


def _check_signatures(request, turns, signatures):
    """`drop_block` is not honoured: it would hide a changed prefix from the tests."""
    prefix = Prefix(request.body)
    for role, blocks in turns:
        for block in blocks:
            if block["type"] == "thinking":
                bound = signatures.subject("anthropic", block["signature"])
                genuine = bound and bound.thinking == block["thinking"]
                require(genuine, "invalid signature in thinking block")
                require(
                    prefix.admits(bound),
                    "invalid signature in thinking block: it is bound to a different conversation",
                )
            prefix.add(role, block)
