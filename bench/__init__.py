"""Times forkbot against plain git and a bare Slack bot. Run it with `make bench`."""
