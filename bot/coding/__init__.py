"""Makes the agent a coding agent: tools, system prompt, instructions, compaction and cost."""
