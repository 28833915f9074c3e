"""From markdown to pages that fit a platform."""
