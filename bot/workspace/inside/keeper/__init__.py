"""Fills a branch's folders or saves them, in a sandbox that the model never reaches."""
