"""What model vendors ask for, and how they fail, as people meet it."""

import asyncio

import pytest

from tests.scenarios.installed import git, make_repo
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Fail, Ollama, Pings, Say, errors

pytestmark = pytest.mark.slow

COMMAND = "api_key_command = 'echo >> runs; echo issued-token-$(wc -l < runs)'\n"


@pytest.fixture
def configure(bot, model):
    """Point a built-in provider at the stand-in. `lines` go in its table, and `top` above."""
    make_repo(bot.folder / "shop")

    def configure(name, lines="", top=""):
        provider, _, vendor_name = name.partition("/")
        model.models.add(vendor_name)
        key = 'api_key_env = "TEST_MODEL_KEY"\n'
        table = f'[providers.{provider}]\nbase_url = "{model.base_url(provider)}"\n{key}{lines}'
        bot.configure(f'model = "{name}"\n{top}\n{table}\n{SHOP_TABLE}', **model.env)

    return configure


def spent(bot):
    return [entry["data"] for entry in bot.recorded("spent")]


async def test_doctor_names_the_header_that_a_key_needs(bot, model, configure):
    model.workspace = "wrkspc_0123456789"
    configure("anthropic/claude-sonnet-5-6", "[providers.other]\napi_key_command = 'ls gone'")
    report = " ".join((await bot.run("doctor")).out.split())
    assert "headers = { anthropic-workspace-id" in report
    assert "providers.other.api_key_command" in report and "No such file" in report

    header = f'headers = {{ anthropic-workspace-id = "{model.workspace}" }}'
    configure("anthropic/claude-sonnet-5-6", header)
    model.script(bash(f"echo {model.workspace}"))
    assert (await bot.run("ask", "go")).status == 0
    assert model.requests[-1].results == ["[secret]\n"]


@one_platform
async def test_a_renewed_token_is_masked_and_blocks_a_push(github, team):
    model = team.model
    table = model.settings("openai-chat", "cloud").replace('api_key_env = "TEST_MODEL_KEY"\n', "")
    await team.start_on(github, tables=table + COMMAND)
    model.keys.add("issued-token-2")
    model.script(bash("printf 'issued-token-%s\\n' 1 2 | tee notes.txt"), Say("Noted."))
    thread = await team.ask("model:cloud/test-model take notes")
    await team.answer(thread, 1)
    assert model.requests[-1].results == ["[secret]\n[secret]\n"]
    assert len(model.refused) == 1

    refusal = await team.result(thread, "!pr")
    assert "notes.txt" in refusal.text and "secret" in refusal.text
    posts = "".join(post.text for post in team.chat.all_posts)
    assert "issued-token-2" not in posts + team.bot.log + team.bot.stored()


@pytest.mark.parametrize("arguments", [("doctor",), ("ask", "--repo", "shop", "go")])
async def test_a_repositorys_own_settings_run_no_command(bot, model, arguments):
    settings = f'[providers.anthropic]\nbase_url = "{model.url}"\n{COMMAND}'
    checkout = make_repo(
        bot.folder / "theirs", {"forkbot.toml": f'{settings}[repos.shop]\nurl = "."'}
    )
    finished = await bot.run(*arguments, cwd=checkout)
    assert "came with this repository" in " ".join((finished.out + finished.err).split())
    assert git(checkout, "status", "--porcelain") == ""


async def test_a_command_has_the_variables_of_the_settings_but_no_chat_token(bot, model):
    make_repo(bot.folder / "shop")
    table = model.settings("anthropic").replace('api_key_env = "TEST_MODEL_KEY"', "")
    table += "api_key_command = 'echo $VAULT_TOKEN$SLACK_BOT_TOKEN$GITHUB_TOKEN'\n"
    table += 'headers = { x-stage = "production" }\n'
    bot.configure(f'model = "test/test-model"\n{table}{SHOP_TABLE}', VAULT_TOKEN="sk-from-vault")
    bot.env |= {"SLACK_BOT_TOKEN": "xoxb-0123456789", "GITHUB_TOKEN": "ghp_0123456789"}
    model.keys = {"sk-from-vault"}
    assert (await bot.run("ask", "mend production")).status == 0
    assert "mend production" in model.requests[0].text


async def test_pings_outlast_the_time_out(bot, model, configure):
    configure("anthropic/claude-sonnet-5-6", "timeout_seconds = 5")
    model.respond = lambda request: Say(Pings(6), "I have thought it over.")
    assert "I have thought it over." in (await bot.run("ask", "think hard")).out


async def test_a_stall_is_tried_once_more_and_paid_for(bot, model, configure):
    configure("anthropic/claude-sonnet-5-6", "timeout_seconds = 0.2")
    model.respond = lambda request: Say(asyncio.Event())
    assert "`providers.anthropic.timeout_seconds`" in (await bot.run("ask", "think hard")).err
    assert [each["estimate"] > 0 for each in spent(bot)] == [True, True]


@one_platform
async def test_an_overload_is_waited_out_in_sight_until_someone_stops_it(team):
    await team.start()
    team.model.script(*[Fail(529, retry_after=0)] * 4, Fail(529, retry_after=300))
    thread = await team.ask("hello")
    post = await team.post(thread, "Overloaded (HTTP 529). Trying again in 5 min 0 s (6 of 16).")
    await team.reply(thread, "!stop")
    await team.until(lambda: "Stop" not in post.buttons)
    assert len(team.model.requests) == 5


@one_platform
async def test_a_wait_holds_up_no_restart_and_loses_no_edit(team):
    await team.start()
    team.model.script(Fail(529, retry_after=300))
    said = await team.chat.say(team.chat.alice, "delete prices.py", mention=True)
    await team.post(said.id, "Trying again in 5 min")
    await team.chat.edit(said, "do NOT delete prices.py", mention=True)
    await team.post(said.id, "edited their message")
    await team.restart()
    await team.answer(said.id, 1)
    _, resumed = team.model.requests
    assert "do NOT delete" in resumed.prompts[-1] and len(spent(team.bot)) == 1


async def test_openrouter_is_waited_for_and_asked_for_less(bot, model, configure):
    configure("openrouter/anthropic/claude-sonnet-5.6")
    model.affordable = 20_000
    model.script(errors.credit_in_flight(0.1), Say("It fits."))
    assert "It fits." in (await bot.run("ask", "go")).out
    assert [request.max_output for request in model.requests] == [18_000] * 2


async def test_geminis_depleted_credits_are_named_at_once(bot, model, configure):
    configure("google/gemini-4-neon", top='thinking = "max"')
    model.script(Fail(429, "Your prepayment credits are depleted."))
    assert "Check the account's credit" in (await bot.run("ask", "go")).err
    [request] = model.requests
    assert request.body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "XHIGH"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mistral/mistral-large-4", "6,000 tokens a minute"),
        ("local/qwen", "OLLAMA_CONTEXT_LENGTH"),  # neither its name nor its port says Ollama
    ],
)
async def test_a_request_that_no_wait_makes_fit_is_summarised(bot, model, configure, name, words):
    configure(name)
    if name.startswith("mistral"):
        model.tokens_a_minute = 6000
    else:
        model.ollama = Ollama(window=6000, lists_models=False, needs_a_prompt=True)
    model.script(bash("yes 'a line of the log' | head -1500"))
    finished = await bot.run("ask", "read the log")
    assert finished.status == 0 and words in finished.err
    assert len(model.overflows) == 1


async def test_claude_gets_a_valid_level_all_its_output_and_an_hour_of_cache(bot, model, configure):
    configure("anthropic/claude-sonnet-5-6", top='thinking = "off"')
    usage = {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 50_000}
    model.script(Say("Done.", usage=usage))
    assert (await bot.run("ask", "go")).status == 0
    [request] = model.requests
    assert model.refused == [] and request.body["output_config"] == {"effort": "low"}
    assert (request.max_output, request.body["cache_control"]["ttl"]) == (128_000, "1h")
    assert spent(bot)[0]["cost"] == pytest.approx((50_000 * 4 + 20 * 10) / 1e6)


async def test_a_thread_is_summarised_before_its_price_rises(bot, model, configure):
    configure("anthropic/claude-haiku-5-5")
    model.script(bash("seq 2000"), Say(*bash("true").pieces, usage={"input_tokens": 85_000}))
    finished = await bot.run("ask", "go")
    assert finished.status == 0 and "costs much more above 100,000 tokens" in finished.err
