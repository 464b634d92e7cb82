"""A LangGraph agent on the Responses API. A restart resumes from its SQLite checkpointer."""

import sys

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from messaging import post_message, send_email

tools = [tool(send_email), tool(post_message)]
llm = ChatOpenAI(model="gpt-5", use_responses_api=True).bind_tools(tools)


def model(state: MessagesState) -> MessagesState:
    return {"messages": [llm.invoke(state["messages"])]}


builder = StateGraph(MessagesState)
builder.add_node("model", model)
builder.add_node("tools", ToolNode(tools))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")

with SqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
    graph = builder.compile(checkpointer=checkpointer)
    config: RunnableConfig = {"configurable": {"thread_id": "task"}}
    task: MessagesState | None = {"messages": [HumanMessage(sys.argv[1])]}
    if graph.get_state(config).values:
        # Passing the task again would add it to the conversation a second time.
        print("resuming from the checkpoint", flush=True)
        task = None
    print(graph.invoke(task, config, durability="sync")["messages"][-1].text)
