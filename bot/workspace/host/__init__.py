"""What makes files and processes on the host safe against crashes and races."""
