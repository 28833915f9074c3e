from datetime import UTC, datetime, timedelta

from bot.chat.cursor import ReadCursor

NOW = datetime.now(UTC)


def test_the_cursor_lags_but_never_reaches_before_the_first_connection(tmp_path):
    cursor = ReadCursor(tmp_path / "inbox" / "slack")
    assert cursor.since is None
    cursor.advance(NOW)
    cursor.advance(NOW + timedelta(seconds=5))
    assert cursor.since == NOW
    cursor.advance(NOW + timedelta(minutes=3))
    assert ReadCursor(tmp_path / "inbox" / "slack").since == NOW + timedelta(minutes=1)


def test_it_knows_what_is_done_until_that_can_no_longer_be_fetched(tmp_path):
    cursor = ReadCursor(path := tmp_path / "slack")
    cursor.advance(NOW)
    cursor.begin("slack:C1:1")
    cursor.finish("slack:C1:1")
    cursor.begin("slack:C1:2")
    path.write_text(path.read_text() + "17987")  # torn

    cursor = ReadCursor(path)
    assert cursor.is_done("slack:C1:1") and not cursor.is_done("slack:C1:2")
    assert cursor.begin("slack:C1:2") == 2
    cursor.advance(NOW + timedelta(hours=1))
    assert not ReadCursor(path).is_done("slack:C1:1") and path.read_text() == ""
