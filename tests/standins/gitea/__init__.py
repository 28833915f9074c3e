import pytest


def RealGitea(folder):
    pytest.skip("placeholder")
