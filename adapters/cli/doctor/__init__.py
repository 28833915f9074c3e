"""`forkbot doctor`. Each check yields findings. `init` verifies its answers with the same ones."""
