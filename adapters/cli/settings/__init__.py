"""forkbot.toml and `.env`, as people save them."""
