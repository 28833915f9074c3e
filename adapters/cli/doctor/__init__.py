"""`forkbot doctor`. Each check yields findings, and `init` tries its answers with them too."""
