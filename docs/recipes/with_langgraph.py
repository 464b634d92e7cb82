"""A LangGraph agent on chat completions. It saves nothing, so a restart begins at the top."""

import sys

from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from messaging import post_message, send_email

tools = [tool(send_email), tool(post_message)]
llm = ChatOpenAI(model="gpt-5").bind_tools(tools)


def model(state: MessagesState) -> MessagesState:
    return {"messages": [llm.invoke(state["messages"])]}


builder = StateGraph(MessagesState)
builder.add_node("model", model)
builder.add_node("tools", ToolNode(tools))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")

task: MessagesState = {"messages": [HumanMessage(sys.argv[1])]}
print(builder.compile().invoke(task)["messages"][-1].text)
