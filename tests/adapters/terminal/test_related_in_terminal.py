from tests.scenarios.installed import make_repo


async def test_a_linked_thread_opens_in_the_terminal(terminal):
    web = make_repo(terminal.shop.with_name("web"), {"basket.js": "a basket\n"})
    (terminal.shop / "forkbot.toml").write_text(
        f'[repos.shop]\nurl = "."\nrelated = ["web"]\n[repos.web]\nurl = "{web}"\n'
    )
    async with terminal.open(size=(120, 50)) as ada:
        await ada.say("$ cat /repos/web/basket.js; forkbot propose-thread web '$ ls /repos/shop'")
        await ada.sees("a basket")
        await ada.click("Open linked thread")
        await ada.sees("prices.py")
        await ada.sees("ada opened this thread on web from thread 1")
