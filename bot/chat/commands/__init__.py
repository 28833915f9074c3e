"""The `!` commands, each a function and a row in the table, and the buttons."""
