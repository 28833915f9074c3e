"""The `!` commands and the buttons, grouped by subject.

- `runs`: `!stop`, `!queue`, `!sh`
- `races`: `!race`, `!compare`
- `branching`: `!fork`, `!undo`, `!redo`, `!adopt`, `!tree`
- `changes`: `!diff`, `!pr`
- `proof`: `!prove`
- `bisect`: `!bisect`
- `schedules`: `!schedule`, `!schedules`
- `model`: `!model`, `!thinking`, `!compact`, `!skill`, `!reload`
- `memory`: `!remember`, `!memory`, `!forget`
- `threads`: `!status`, `!name`, `!mute`, `!unmute`, `!aside`, `!search`, `!export`

A command is a function that takes a `Request`, and a row in `table.py`. It answers with
`request.reply`, or refuses by raising a `Problem`. `threads.mute` is the shortest example.
Slow work belongs in a job, as in `threads.export`, so that the thread's next message need not wait.
A button is a `press_` function beside its command, and a row in `buttons.py`.
"""
