"""A LangGraph agent. Killed inside its tool, it resumes there, and the gateway replays the charge."""

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from payments import charge


def model(state: MessagesState) -> MessagesState:
    """Stands in for `llm.bind_tools([charge]).invoke(state["messages"])`."""
    last = state["messages"][-1]
    if isinstance(last, ToolMessage):
        return {"messages": [AIMessage(last.content)]}
    print("the model asks for the charge")
    call = {"name": "charge", "args": {"order": 42, "amount": 10}, "id": "call_1"}
    return {"messages": [AIMessage("", tool_calls=[call])]}


builder = StateGraph(MessagesState)
builder.add_node("model", model)
builder.add_node("tools", ToolNode([charge]))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")

with SqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
    graph = builder.compile(checkpointer=checkpointer)
    config: RunnableConfig = {"configurable": {"thread_id": "order-42"}}
    task: MessagesState | None = {"messages": [HumanMessage("Charge order 42")]}
    if unfinished := graph.get_state(config).next:
        print(f"resuming at {unfinished[0]}")
        task = None
    print(graph.invoke(task, config, durability="sync")["messages"][-1].content)
