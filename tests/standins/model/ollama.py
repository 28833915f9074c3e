"""How Ollama fits a request into its window, after its server/prompt.go and llm/llama_server.go."""

from dataclasses import dataclass

from .request import Request
from .rules.checks import listed
from .rules.openai_chat import read_call, read_content, read_tools

_KEPT_AT_THE_START = 4


@dataclass
class Ollama:
    """Cuts a request that is too long and reports no error. Its count includes cached tokens."""

    window: int = 4096
    halves: bool = True
    """A last message that is too long leaves half the window filled. Older versions fill it all."""
    lists_models: bool = True
    """Whether /api/ps can be reached, which gives the window of each model that is loaded."""
    needs_a_prompt: bool = False
    """Whether the model's template, like Qwen's, fails once every prompt has been dropped."""

    def drops_every_prompt(self, request):
        return not any(message["role"] == "user" for message in self._fit(request)[0])

    def count(self, request):
        """Return the tokens that the model reads: the system prompt and the latest messages."""
        return self._fit(request)[1]

    def _fit(self, request):
        system, *messages = request.body["messages"]
        for first in range(len(messages)):
            kept = Request(request.body)
            read_tools(kept)
            for message in (system, *messages[first:]):
                read_content(kept, "user", listed(message.get("content") or []))
                for call in message.get("tool_calls", ()):
                    read_call(kept, call, set())
                kept.also_read.append(message.get("reasoning_content", ""))
            if kept.tokens <= self.window:
                return messages[first:], kept.tokens
        cut = (self.window + _KEPT_AT_THE_START) // 2 if self.halves else self.window
        return messages[-1:], cut
