"""A Pydantic AI agent. Run again from the start, it gets the first charge's receipt."""

from payments import charge
from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


def model(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    """Stands in for "anthropic:claude-..." or any other."""
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        return ModelResponse([TextPart(str(last.content))])
    return ModelResponse([ToolCallPart("charge", {"order": 42, "amount": 10})])


agent = Agent(FunctionModel(model), tools=[charge])
print(agent.run_sync("Charge order 42").output)
