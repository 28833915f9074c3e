from datetime import UTC, datetime, timedelta

from bot.chat.cursor import ReadCursor

NOW = datetime.now(UTC)


def test_the_cursor_lags_but_never_reaches_before_the_first_connection(tmp_path):
    inbox = ReadCursor(tmp_path / "inbox" / "slack")
    assert inbox.since is None
    inbox.advance(NOW)
    inbox.advance(NOW + timedelta(seconds=5))
    assert inbox.since == NOW
    inbox.advance(NOW + timedelta(minutes=3))
    assert ReadCursor(tmp_path / "inbox" / "slack").since == NOW + timedelta(minutes=1)


def test_it_knows_what_is_done_until_that_can_no_longer_be_fetched(tmp_path):
    inbox = ReadCursor(path := tmp_path / "slack")
    inbox.advance(NOW)
    inbox.begin("slack:C1:1")
    inbox.finish("slack:C1:1")
    inbox.begin("slack:C1:2")
    path.write_text(path.read_text() + "17987")  # torn

    inbox = ReadCursor(path)
    assert inbox.is_done("slack:C1:1") and not inbox.is_done("slack:C1:2")
    assert inbox.begin("slack:C1:2") == 2
    inbox.advance(NOW + timedelta(hours=1))
    assert not ReadCursor(path).is_done("slack:C1:1") and path.read_text() == ""
