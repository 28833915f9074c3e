"""GitHub: issues, pull requests and checks."""
