from bot.chat.events import DeletionEvent, EditEvent, Place


async def test_an_edit_is_reported_even_if_it_drops_the_mention(discord, platform, receive_one):
    await receive_one(discord.say(discord.alice, "one", mention=True))
    post = discord.all_posts[-1]
    await discord.unfurl(post)
    edit = await receive_one(discord.edit(post, "two"))
    assert (type(edit), edit.post, edit.text, edit.to_bot) == (EditEvent, post.id, "two", False)
    assert edit.edited and edit.author.roles >= {discord.role}


async def test_deletions_name_their_thread_one_by_one_or_in_bulk(
    discord, thread, running, received
):
    posts = [await discord.say(discord.alice, text, thread=thread.thread) for text in "abc"]
    async with running():
        await discord.delete(posts[0])
        await discord.purge(*posts[1:])
        await discord.until(lambda: len(received) == 3)
    assert set(received) == {DeletionEvent(thread, post.id) for post in posts}


async def test_a_message_is_fetched_again_as_it_is_now(discord, thread, running):
    same, changed, gone = [await discord.say(discord.bob, t, thread=thread.thread) for t in "abc"]
    await discord.edit(changed, "new")
    await discord.delete(gone)
    async with running() as platform:
        assert await platform.fetch_message(thread, same.id) is None
        edit = await platform.fetch_message(thread, changed.id)
        assert edit.text == "new" and edit.author.roles >= {discord.role}
        assert await platform.fetch_message(thread, gone.id) == DeletionEvent(thread, gone.id)


async def test_a_message_that_may_not_be_read_does_not_count_as_deleted(discord, running):
    channel = discord.add_channel(deny=["read_message_history"])
    post = await discord.say(discord.alice, "a", channel=channel, mention=True)
    async with running() as platform:
        assert await platform.fetch_message(Place(channel), post.id) is None
