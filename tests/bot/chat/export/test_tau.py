"""The session file for Tau. FORKBOT_TAU_PYTHON names a Python that has tau-ai 0.4.8."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest

from bot.agent.messages import Thinking, ToolCall
from bot.sessions.entries import BranchSummary, Compaction
from tests.bot.chat.export.logs import PICTURE, add_prompt, add_reply, add_tool_call, export_text
from tests.standins.model import Call, ModelStandin, Say

TAU_PYTHON = os.environ.get("FORKBOT_TAU_PYTHON")
MANUAL = Path(__file__).parents[4] / "docs/reference/export.md"
PROVIDER = """
schema_version = 1
[[providers]]
name = "standin"
display_name = "Stand-in"
kind = "{kind}"
base_url = "{url}"
api_key_env = "TEST_MODEL_KEY"
models = ["test-model"]
default_model = "test-model"
docs_url = "https://example.com"
[providers.model_metadata.test-model]
input = ["text", "image"]
"""


@pytest.fixture
async def exported(project):
    branch = await project.start({})
    add_prompt(branch, "long ago")
    add_reply(branch, "Forgotten.")
    kept = add_prompt(branch, "what is on the menu?", images={"menu.png": PICTURE})
    add_tool_call(branch, "bash", "tea\u2028café", command="cat menu")
    branch.log.append(branch.name, Compaction(summary="They sell tea.", first_kept_id=kept))
    add_tool_call(branch, "read", "No such file.", ok=False, path="prices")
    add_reply(branch, Thinking(text="Hm.", opaque={"signature": "SIGNED"}), "Tea.")
    branch.log.append(branch.name, BranchSummary(summary="A fork added cake.", from_id=kept))
    add_reply(branch, "Broken o", stop="error")
    add_prompt(branch, "count the stock")
    add_reply(branch, ToolCall(id="call", name="bash", arguments=None), stop="tool_use")
    return await export_text(branch, "tau")


async def test_the_file_is_one_chain_in_which_each_call_has_its_result(exported):
    entries = [json.loads(line) for line in exported.splitlines()]
    assert [each["parent_id"] for each in entries] == [None, *(e["id"] for e in entries[:-1])]
    messages = [each["message"] for each in entries if each["type"] == "message"]
    assert [each.get("message", {}).get("role", each["type"]) for each in entries] == [
        *("session_info", "user", "assistant", "user", "compaction"),
        *("user", "assistant", "toolResult", "assistant", "toolResult", "assistant"),
        *("user", "user", "assistant", "toolResult", "user"),
    ]
    calls = [part["id"] for each in messages for part in each["content"] if "arguments" in part]
    results = [each for each in messages if each["role"] == "toolResult"]
    assert [each["toolCallId"] for each in results] == calls and len(set(calls)) == 3
    assert [each["isError"] for each in results] == [False, True, True]
    assert PICTURE.data in exported and "SIGNED" not in exported and "Broken" not in exported


@pytest.mark.skipif(not TAU_PYTHON, reason="FORKBOT_TAU_PYTHON is not set")
@pytest.mark.parametrize(
    "kind", ["anthropic", pytest.param("openai-compatible", marks=pytest.mark.slow)]
)
async def test_the_real_tau_carries_on_as_the_manual_says(exported, tmp_path, kind):
    clone, home = tmp_path / "shop", tmp_path / "home"
    (clone / "forkbot-session.jsonl").write_text(exported)
    (clone / "menu").write_text("tea and cake")
    [commands] = re.findall(r"```sh\n(mkdir .*?)\n```", MANUAL.read_text("utf-8"), re.DOTALL)
    async with ModelStandin() as model:
        model.script(Say(Call("read", path="menu")), Say("Carried on."))
        (home / ".tau").mkdir(parents=True)
        (home / ".tau/catalog.toml").write_text(PROVIDER.format(kind=kind, url=model.url))
        offline = {"TAU_OFFLINE": "1", "TAU_NO_UPDATE_CHECK": "1"}
        path = f"{Path(TAU_PYTHON).absolute().parent}:{os.environ['PATH']}"
        tau = await asyncio.create_subprocess_shell(
            f"{commands} --provider standin --model test-model --print 'and now?' 2>&1",
            cwd=clone,
            env={"HOME": str(home), "PATH": path, **offline, **model.env},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        said, _ = await tau.communicate()
    assert (tau.returncode, model.refused) == (0, []), said
    assert b"Carried on." in said

    first, second = model.requests[:2]
    at = 0
    for words in ("They sell tea.", "on the menu?", "added cake", "the stock", "moved", "and now?"):
        at = "\n".join(first.prompts).index(words, at)
    assert first.results[:2] == ["tea\u2028café", "No such file."] and "Tea." in first.answers
    assert first.images == [PICTURE.data] and "cat menu" in first.text
    assert "Forgotten." not in first.text and "tea and cake" in second.results[-1]
