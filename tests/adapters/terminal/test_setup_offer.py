from tests.scenarios.installed import git


async def test_a_first_chat_reaches_a_checked_answer_with_no_model_and_no_settings(terminal):
    (terminal.shop / "Makefile").write_text("test:\n\ttest -e prices.py\n")
    git(terminal.shop, "add", ".")
    git(terminal.shop, "commit", "-qm", "Test")
    async with terminal.open() as ada:
        await ada.sees("[Try and adopt]")
        assert "make test" in ada.posts()[0]
        await ada.press("shift+tab", "enter")
        await ada.sees("ada adopted this setup")
        await ada.say("$ echo tea > menu", until="check passed")
        await ada.say("!prove", until="make test: check passed")
        await ada.press("ctrl+n")
        await ada.until(lambda: len(ada.posts()) == 1 and "Try and adopt" not in ada.posts()[0])
