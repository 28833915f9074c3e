"""A strict model vendor on loopback, in five wire formats.

`rules` says what each vendor refuses, `streams` how it answers, and `errors` how it fails.
"""

from .ollama import Ollama
from .replies import Break, Call, Cut, CutCall, Fail, Pings, Raw, Say, Think
from .request import Request
from .standin import APIS, ModelStandin

__all__ = [
    "APIS",
    "Break",
    "Call",
    "Cut",
    "CutCall",
    "Fail",
    "ModelStandin",
    "Ollama",
    "Pings",
    "Raw",
    "Request",
    "Say",
    "Think",
]
