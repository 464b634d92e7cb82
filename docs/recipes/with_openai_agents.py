"""An agent of the OpenAI Agents SDK. Run again from the start, it gets the first charge's receipt."""

from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, function_call
from payments import charge

# Stands in for model="gpt-...".
model = ScriptedModel([[function_call("charge", {"order": 42, "amount": 10}, call_id="call_1")]])
agent = Agent(
    name="billing",
    model=model,
    tools=[function_tool(charge)],
    tool_use_behavior="stop_on_first_tool",
)
result = Runner.run_sync(agent, "Charge order 42", run_config=RunConfig(tracing_disabled=True))
print(result.final_output)
