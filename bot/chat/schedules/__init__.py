"""Prompts that run at set times. A bot without schedules never imports this package.

- `requests`: what `!schedule`, `!schedules` and their buttons do
- `runner`: the task that fires each schedule
- `posts`: what people are shown of one
- `store`: a schedule's state, and its file
- `times`: the WHEN of a schedule
"""
