"""What surrounds the tools in a branch's sandbox: its outfit, its services, errands and notes."""
