"""An agent on each framework, with its adapter: `framework_agents.py FRAMEWORK MODEL_URL`.

Its tools write to `effects.txt`. The one for `KILL_AT` then kills the process, and the one for
`FAIL_AT` raises.
"""

import asyncio
import os
import signal
import sys

from continuum_gateway import Continuum, adapters

TASK = "Email both invoices, and tell the channel."
BASE_URL = f"{sys.argv[2]}/v1"
storage = Continuum()


def act(target):
    with open("effects.txt", "a") as effects:
        print(target, file=effects)
    if os.environ.get("KILL_AT") == target:
        os.kill(os.getpid(), signal.SIGKILL)
    if os.environ.get("FAIL_AT") == target:
        raise TimeoutError("no answer came")
    return f"Sent to {target}"


def send_email(to: str, subject: str, body: str) -> str:
    """Sends an email."""
    return act(to)


async def post_message(channel: str, text: str) -> str:
    """Posts in a channel."""
    await asyncio.sleep(0)
    return act(channel)


def key_fn(tool_name, arguments):
    return arguments.get("to") or arguments["channel"]


def with_langchain(adapter_class, create):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    adapter = adapter_class(storage)
    tools = [
        tool(adapter.wrap_tool("email", key="{to}")(send_email)),
        tool(adapter.wrap_tool("message", key="{channel}")(post_message)),
    ]
    agent = create(ChatOpenAI(model="mock", base_url=BASE_URL), tools)
    config = {"configurable": {"continuum_run_id": "job"}}
    return asyncio.run(agent.ainvoke({"messages": [("user", TASK)]}, config))["messages"][-1].text


def langchain():
    from langchain.agents import create_agent

    return with_langchain(adapters.LangChainAgentAdapter, create_agent)


def langgraph():
    from langgraph.prebuilt import create_react_agent

    return with_langchain(adapters.LangGraphAgentAdapter, create_react_agent)


def openai_agents():
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    adapter = adapters.OpenAIAgentAdapter(storage)

    @adapter.wrap_function_tool("email", key="{to}", name_override="send_email")
    def email(ctx, to: str, subject: str, body: str) -> str:
        return act(to)

    @adapter.wrap_function_tool("message", key="{channel}")
    async def post_message(ctx: agents.RunContextWrapper, channel: str, text: str) -> str:
        return act(channel)

    assert set(email.params_json_schema["properties"]) == {"to", "subject", "body"}
    model = agents.OpenAIChatCompletionsModel("mock", AsyncOpenAI(base_url=BASE_URL))
    agent = agents.Agent("biller", model=model, tools=[email, post_message])
    context = adapters.ContinuumContext("job", "Bill December", {"completed_count": 1})
    result = agents.Runner.run_sync(agent, TASK, context=context, hooks=adapter.create_run_hooks())
    assert adapter.restore_state("job")["progress"]["completed"] == 1
    return result.final_output


def pydantic_ai():
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=BASE_URL))
    guard = adapters.wrap_pydantic_ai_hooks(storage, "job", key_fn=key_fn)
    return (
        Agent(model, tools=[send_email, post_message], capabilities=[guard]).run_sync(TASK).output
    )


def autogen():
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core.tools import FunctionTool
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    tools = [FunctionTool(each, each.__doc__) for each in (send_email, post_message)]
    # A notebook's cell may be run twice.
    for tool in tools * 2:
        adapters.wrap_autogen_tool(tool, storage, "job", key_fn=key_fn)
    model = OpenAIChatCompletionClient(model="gpt-4o", base_url=BASE_URL)
    agent = AssistantAgent("biller", model, tools=tools, max_tool_iterations=5)
    return asyncio.run(agent.run(task=TASK)).messages[-1].content


def crewai():
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import BaseTool, tool

    class SendEmail(BaseTool):
        name: str = "Send Email"
        description: str = "Sends an email."

        def _run(self, to: str, subject: str, body: str) -> str:
            return act(to)

    # A notebook's cell may be run twice.
    adapters.install_crewai_hooks(storage, "job", key_fn=key_fn)
    uninstall = adapters.install_crewai_hooks(storage, "job", key_fn=key_fn)
    model = LLM("openai/gpt-4o", base_url=BASE_URL)
    tools = [SendEmail(), tool(post_message)]
    agent = Agent(role="Biller", goal=TASK, backstory="Bills.", llm=model, tools=tools)
    task = Task(description=TASK, expected_output="What was sent", agent=agent)
    try:
        return Crew(agents=[agent], tasks=[task]).kickoff().raw
    finally:
        uninstall()


print(globals()[sys.argv[1]]())
