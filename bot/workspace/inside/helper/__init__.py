"""Process 1 of a branch's sandbox: it runs the tools, and leads to the gate and the bot."""
