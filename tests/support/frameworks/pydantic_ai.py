"""Agents written in Pydantic AI, for the conformance suite."""

from pydantic_ai import Agent, Tool

from roundsman.harnesses.pydantic_ai import PydanticAI

# Unless the check is deferred, naming a model needs its provider's key.
NAMED_MODEL = {"model": "openai:gpt-5.2", "defer_model_check": True}

nested = Agent(**NAMED_MODEL, name="nested", instructions="Answer briefly.")


def harness(functions, *, rules=None, flagged=()):
    tools = [Tool(each, requires_approval=each.__name__ in flagged) for each in functions]
    agent = Agent(**NAMED_MODEL, instructions="Help the customer.", tools=tools)
    return PydanticAI(agent, rules=rules)


def shown(name):
    return name


async def ask_nested(prompt):
    return (await nested.run(prompt)).output
