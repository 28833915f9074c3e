"""Work that starts on a forge. Only a bot with a `forge_channel` imports this package.

- `poller`: the task that reads each repository's events, and decides who may ask
- `starter`: opens or continues a thread, and queues the work
- `answers`: the job that takes an answer back to the forge
- `cursor`: how far a repository has been read, and its file
- `triggers`: what a mention, a label or a new pull request asks for
"""
