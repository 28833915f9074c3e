"""Gemini's streamGenerateContent, by the rules of Gemini 3 and later."""

import json
import re
from base64 import b64encode

from .checks import image, only, require

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
_FIELDS = "contents systemInstruction tools toolConfig generationConfig safetySettings"
_CONFIG_FIELDS = "thinkingConfig maxOutputTokens temperature topP topK stopSequences candidateCount"
_DATA = ("text", "inlineData", "functionCall", "functionResponse")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", "image/gif")
_SKIP_WORDS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
_SKIPS = {*_SKIP_WORDS, *(b64encode(word.encode()).decode() for word in _SKIP_WORDS)}


def read(request, signatures):
    body = _fields(request.body, _FIELDS, "body")
    _check_thinking(request)
    if "systemInstruction" in body:
        parts = _fields(body["systemInstruction"], "role parts", "systemInstruction")["parts"]
        request.system = "".join(part["text"] for part in parts)
    for tool in body.get("tools", []):
        for declaration in _fields(tool, "functionDeclarations", "tools")["functionDeclarations"]:
            _read_tool(request, declaration)
    require(body["contents"], "contents is not specified")
    turns = [_read_turn(request, content) for content in body["contents"]]
    _check_order(turns)
    _check_signatures(turns, signatures)


def thinking_config(request):
    body = _fields(request.body, _FIELDS, "body")
    config = _fields(body.get("generationConfig", {}), _CONFIG_FIELDS, "generationConfig")
    known = "thinkingLevel thinkingBudget includeThoughts"
    return _fields(config.get("thinkingConfig", {}), known, "thinkingConfig")


def _fields(message, known, where):
    """Protobuf's JSON takes a name in either spelling, and no name that it does not know."""
    fields = {
        re.sub(r"_(.)", lambda found: found[1].upper(), name): value
        for name, value in message.items()
        if value is not None
    }
    only(fields, known, f"Invalid JSON payload received at {where}")
    return fields


def _check_thinking(request):
    config, levels = thinking_config(request), ("MINIMAL", "LOW", "MEDIUM", "HIGH")
    both = "thinkingLevel" in config and "thinkingBudget" in config
    require(not both, "only one of thinkingLevel and thinkingBudget can be set")
    if request.model.startswith("gemini-4-neon"):
        require("thinkingBudget" not in config, "thinkingBudget is not supported for this model")
    if request.model.startswith("gemini-4"):
        levels = levels[1:]
    if request.model.startswith(("gemini-4-neon", "gemini-4-hydrogen")):
        levels += ("XHIGH",)
    if "thinkingLevel" in config:
        require(not request.model.startswith("gemini-2"), "this model has no thinkingLevel")
        require(config["thinkingLevel"].upper() in levels, f"thinkingLevel: takes one of {levels}")


def _read_tool(request, declaration):
    tool = _fields(declaration, "name description parameters parametersJsonSchema", "tools")
    require(_NAME.fullmatch(tool["name"]), f"Invalid function name: {tool['name']}")
    require(tool["name"] not in request.tools, f"Duplicate function declaration: {tool['name']}")
    # `parameters` is a subset of OpenAPI. Whole JSON Schema goes in `parametersJsonSchema`.
    foreign = re.search(
        r'"(additionalProperties|\$schema|\$ref|\$defs|const)":', json.dumps(tool.get("parameters"))
    )
    require(not foreign, f"Unknown name in parameters: {foreign and foreign[1]}")
    request.tools.append(tool["name"])
    request.also_read.append(json.dumps(tool))


def _read_turn(request, content):
    content = _fields(content, "role parts", "contents")
    role, known = content.get("role", "user"), " ".join([*_DATA, "thought", "thoughtSignature"])
    require(role in ("user", "model"), "Please use a valid role: user, model.")
    parts = [_fields(part, known, "parts") for part in content["parts"]]
    require(parts, "contents.parts must not be empty")
    require(any(part != {"text": ""} for part in parts), "a turn has only an empty text parameter")
    for part in parts:
        require(sum(name in part for name in _DATA) == 1, "a part must have exactly one data field")
        _read_part(request, role, part)
    return role, parts


def _read_part(request, role, part):
    if "inlineData" in part:
        request.images.append(_image(part))
    elif "functionCall" in part:
        call = _fields(part["functionCall"], "id name args", "functionCall")
        require(role == "model", "a function call must be in a model turn")
        require(call["name"], "functionCall.name: cannot be empty")
        require(isinstance(call.get("args", {}), dict), "functionCall.args: must be an object")
        request.also_read.append(call["name"] + json.dumps(call.get("args", {})))
    elif "functionResponse" in part:
        result = _fields(part["functionResponse"], "id name response parts", "functionResponse")
        require(role == "user", "a function response must be in a user turn")
        require(isinstance(result["response"], dict), "response: must be an object")
        for inner in result.get("parts", []):
            request.images.append(_image(_fields(inner, "inlineData", "functionResponse.parts")))
        match list(result["response"].values()):
            case [str() as text]:
                request.results.append(text)
            case _:
                request.results.append(json.dumps(result["response"], ensure_ascii=False))
    elif part.get("thought"):
        request.also_read.append(part["text"])
    elif part["text"]:
        (request.prompts if role == "user" else request.answers).append(part["text"])


def _image(part):
    blob = _fields(part["inlineData"], "mimeType data displayName", "inlineData")
    data = blob["data"].replace("-", "+").replace("_", "/")  # either alphabet will do
    return image(blob["mimeType"], data, _IMAGE_TYPES)


def _all(parts, kind):
    return [part[kind] for part in parts if kind in part]


def _check_order(turns):
    calls, previous = [], None
    for role, parts in turns:
        results = _all(parts, "functionResponse")
        require(calls or not results, "a function response turn must follow a function call turn")
        require(
            len(results) == len(calls),
            "the number of function response parts must equal the number of function call parts",
        )
        for result in results:
            answered = [call for call in calls if _answers(result, call)]
            require(answered, f"the function response {result['name']} matches no call")
            calls.remove(answered[0])
        calls = _all(parts, "functionCall")
        require(not calls or previous == "user", "a function call turn must follow a user turn")
        previous = role
    # Text after the results in the last turn draws the same error as a last turn by the model.
    kinds = [name for part in parts for name in ("functionResponse", "text") if name in part]
    trailing = "functionResponse" in kinds and kinds[-1] == "text"
    require(role == "user" and not trailing, "Requests ending with a model turn are not supported")


def _answers(result, call):
    ids = {result.get("id"), call.get("id")} - {None}
    return result["name"] == call["name"] and len(ids) < 2


def _check_signatures(turns, signatures):
    """The current turn begins at the last user message that is not the answer to a call."""
    unsigned = []
    for role, parts in turns:
        for signature in _all(parts, "thoughtSignature"):
            known = signature in _SKIPS or signatures.subject("google", signature)
            require(known, "Corrupted thought signature.")
        first = next((part for part in parts if "functionCall" in part), None)
        if first and "thoughtSignature" not in first:
            unsigned.append(first["functionCall"]["name"])
        elif role == "user" and not _all(parts, "functionResponse"):
            unsigned.clear()
    require(not unsigned, f"Function call is missing a thought_signature: {unsigned}")
