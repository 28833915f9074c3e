"""`forkbot init`. Each step adds to a draft, which is written only at the end."""
