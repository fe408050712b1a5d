"""LangChain agents for the conformance suite."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.utils.function_calling import convert_to_openai_tool

from roundsman.harnesses.langchain import LangChain


class ChatProvider(BaseChatModel):
    """Stands for a provider's chat model, such as `ChatOpenAI`, which a run must never reach."""

    model_name: str = "gpt-5.5"
    temperature: float | None = None

    @property
    def _llm_type(self):
        return "provider"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools], **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        raise ConnectionError("The agent's own model was called.")

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        raise ConnectionError("The agent's own model was called.")


def harness(functions, *, rules=None, flagged=()):
    review = [HumanInTheLoopMiddleware(dict.fromkeys(flagged, True))] if flagged else []
    agent = create_agent(ChatProvider(), list(functions), system_prompt="Help.", middleware=review)
    return LangChain(agent, rules=rules)


def shown(name):
    return name


async def ask_nested(prompt):
    state = await create_agent(ChatProvider()).ainvoke({"messages": [("user", prompt)]})
    return str(state["messages"][-1].text)
