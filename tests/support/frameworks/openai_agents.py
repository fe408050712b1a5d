"""The conformance suite's agent, in the OpenAI Agents SDK."""

from agents import Agent, Runner, function_tool

from roundsman.harnesses.openai_agents import OpenAIAgents


def harness(functions, *, rules=None, flagged=()):
    tools = [function_tool(each, needs_approval=each.__name__ in flagged) for each in functions]
    agent = Agent(name="Assistant", instructions="Help the user.", model="gpt-5", tools=tools)
    return OpenAIAgents(agent, rules=rules)


def shown(name):
    return name


async def ask_nested(prompt):
    result = await Runner.run(Agent(name="Second opinion", model="gpt-5-mini"), prompt)
    return result.final_output
