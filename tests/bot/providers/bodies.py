from bot.providers.history import sendable
from bot.providers.wire import ModelCapabilities, Request


def next_body(agent, model="test-model"):
    """What would be sent next. The stand-in would refuse signatures that are not its own."""
    wire = agent.provider.wire
    to = ModelCapabilities(agent.provider.name, wire.API, model, wire.rules(model))
    return wire.body(Request(model, "", sendable(agent.messages, to)))
