"""Sessions: each an append-only tree of entries in a JSONL file, with one SQLite index of all."""
