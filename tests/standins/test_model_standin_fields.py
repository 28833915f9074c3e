"""The stand-in's rules for what a request holds besides its history."""

import pytest

from tests.standins.model.client import (
    ANTHROPIC,
    CHAT,
    CODEX,
    GOOGLE,
    MISTRAL,
    RESPONSES,
    connect,
    said,
    tool,
)


@pytest.fixture
async def client():
    async with connect() as connected:
        yield connected


def claude(kind, model="test-model", **thinking):
    return {"model": model, "thinking": {"type": kind, **thinking}}


def gemini(model="test-model", **thinking):
    return {"model": model, "generationConfig": {"thinkingConfig": thinking}}


def tools(api, name="read", **more):
    return {"tools": [tool(api, name, **more)]}


BETA = {"headers": {"anthropic-beta": "thinking-binding-controls-2026-08-01"}}
CLOSED = {"type": "object", "additionalProperties": False}
HAIKU, OPUS, SONNET = "claude-haiku-4-5", "claude-opus-5-6", "claude-sonnet-5-6"

# Each row: the words of the refusal, the fields that draw it, and the nearest fields that pass.
ROWS = {
    ANTHROPIC: [
        ("anthropic-version", {"headers": {"anthropic-version": None}}, {}),
        ("only streams", {"stream": False}, {}),
        ("field required", {"max_tokens": None}, {}),
        ("at least 1", {"max_tokens": 0}, {"max_tokens": 1}),
        ("extra inputs", {"prompt_cache_key": "a"}, {"cache_control": {"type": "ephemeral"}}),
        ("non-empty", {"system": [{"type": "text", "text": ""}]}, {"system": ""}),
        ("effort", {"output_config": {"effort": "minimal"}}, {"output_config": {"effort": "low"}}),
        ("support effort", {"model": HAIKU, "output_config": {"effort": "low"}}, {"model": HAIKU}),
        ("1024", claude("enabled", budget_tokens=1023), claude("enabled", budget_tokens=1024)),
        ("less than", claude("enabled", budget_tokens=2000), claude("enabled", budget_tokens=1999)),
        ("display", claude("adaptive", display="all"), claude("adaptive", display="omitted")),
        ("thinking.type", claude("adaptive", HAIKU), claude("disabled", HAIKU)),
        ("thinking.type", claude("disabled", OPUS), claude("adaptive", OPUS)),
        ("thinking.type", claude("disabled", SONNET), claude("adaptive", SONNET)),
        ("thinking.type", claude("between_tools", SONNET), claude("adaptive", SONNET)),
        ("extra inputs", claude("disabled", block_binding={}) | BETA, claude("disabled") | BETA),
        ("needs the beta", claude("adaptive", block_binding={}), claude("adaptive")),
        (
            "prefix_mismatch_behavior",
            claude("adaptive", block_binding={"prefix_mismatch_behavior": "drop"}) | BETA,
            claude("adaptive", block_binding={"prefix_mismatch_behavior": "error"}) | BETA,
        ),
        ("pattern", tools(ANTHROPIC, "a.b"), tools(ANTHROPIC, "a-b")),
        ("extra inputs", tools(ANTHROPIC, parameters={}), tools(ANTHROPIC, description="a")),
        ("an object", tools(ANTHROPIC, input_schema={"type": "array"}), tools(ANTHROPIC)),
        ("unique", {"tools": [tool(ANTHROPIC)] * 2}, {"tools": []}),
    ],
    CHAT: [
        ("extra inputs", {"thinking": {}}, {"reasoning": {"effort": "low"}}),
        ("reasoning_effort", {"reasoning_effort": "off"}, {"reasoning_effort": "none"}),
        ("effort", {"reasoning": {"effort": "off"}}, {"reasoning": {"effort": "none"}}),
        ("both", {"max_tokens": 9, "max_completion_tokens": 9}, {"max_tokens": 9}),
        ("too long", {"prompt_cache_key": "k" * 65}, {"prompt_cache_key": "k" * 64}),
        ("empty array", {"tools": []}, {}),
        ("must be function", tools(CHAT, type="tool"), tools(CHAT)),
        ("pattern", tools(CHAT, "a.b"), tools(CHAT, "a-b")),
    ],
    MISTRAL: [
        ("extra inputs", {"max_completion_tokens": 9}, {"max_tokens": 9}),
        ("extra inputs", {"stream_options": {}}, {"prompt_cache_key": "k"}),
        ("reasoning_effort", {"reasoning_effort": "off"}, {"reasoning_effort": "low"}),
        (
            "reasoning_effort",
            {"model": "mistral-medium-latest", "reasoning_effort": "low"},
            {"model": "mistral-medium-latest", "reasoning_effort": "high"},
        ),
    ],
    RESPONSES: [
        ("Unsupported parameter", {"max_tokens": 16}, {"instructions": "Be brief."}),
        ("at least 16", {"max_output_tokens": 15}, {"max_output_tokens": 16}),
        ("too long", {"prompt_cache_key": "k" * 65}, {"prompt_cache_key": "k" * 64}),
        ("effort", {"reasoning": {"effort": "off"}}, {"reasoning": {"effort": "none"}}),
        ("summary", {"reasoning": {"summary": "all"}}, {"reasoning": {"summary": "auto"}}),
        ("extra inputs", {"reasoning": {"display": "a"}}, {"reasoning": {}}),
        ("field required", tools(CHAT), tools(RESPONSES)),
        ("pattern", tools(RESPONSES, "a.b"), tools(RESPONSES, "a-b")),
        ("must be function", tools(RESPONSES, type="tool"), tools(RESPONSES)),
        ("extra inputs", tools(RESPONSES, input_schema={}), tools(RESPONSES, parameters={})),
    ],
    CODEX: [
        ("Unknown account", {"headers": {"chatgpt-account-id": None}}, {}),
        ("originator", {"headers": {"originator": None}}, {}),
        ("openai-beta", {"headers": {"openai-beta": None}}, {}),
        ("Store must be", {"store": None}, {}),
        ("Unsupported parameter", {"max_output_tokens": 16}, {"prompt_cache_key": "k"}),
        ("must be a list", {"input": "hi"}, {}),
        ("System", {"input": [said(CODEX, role="system")]}, {"instructions": "Be brief."}),
    ],
    GOOGLE: [
        ("extra inputs", {"stream": True}, {"system_instruction": {"parts": [{"text": "a"}]}}),
        ("extra inputs", gemini(effort="low"), gemini(thinking_level="low")),
        ("takes one of", gemini(thinkingLevel="XHIGH"), gemini(thinkingLevel="MINIMAL")),
        ("only one", gemini(thinkingLevel="LOW", thinkingBudget=1), gemini(thinkingBudget=1)),
        ("takes one of", gemini("gemini-4-neon", thinkingLevel="MINIMAL"), gemini("gemini-4-neon")),
        ("not supported", gemini("gemini-4-neon", thinkingBudget=1), gemini("gemini-4-neon")),
        ("no thinkingLevel", gemini("gemini-2.5", thinkingLevel="LOW"), gemini("gemini-2.5")),
        ("function name", tools(GOOGLE, "1a"), tools(GOOGLE, "a.1")),
        ("Duplicate", {"tools": [tool(GOOGLE)] * 2}, tools(GOOGLE)),
        ("Unknown", tools(GOOGLE, parameters=CLOSED), tools(GOOGLE, parametersJsonSchema=CLOSED)),
    ],
}


@pytest.mark.parametrize("api", ROWS)
async def test_wrong_fields_are_refused_and_their_neighbours_pass(client, api):
    for words, wrong, right in ROWS[api]:
        client.model.models.add(wrong.get("model", "test-model"))
        refused = await client.post(api, said(api), **wrong)
        assert refused.is_client_error and words in refused.text, wrong
        assert (await client.post(api, said(api), **right)).status_code == 200, right
    assert len(client.model.refused) == len(ROWS[api])
