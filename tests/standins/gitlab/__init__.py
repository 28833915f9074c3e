import pytest


def GitLabStandin(folder):
    pytest.skip("placeholder")
