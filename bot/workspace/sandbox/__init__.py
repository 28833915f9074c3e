"""What a sandbox is and sees, how one is started, and the stream that leads into it."""
