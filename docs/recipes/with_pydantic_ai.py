"""A Pydantic AI agent, on Anthropic's messages."""

import sys

from messaging import post_message, send_email
from pydantic_ai import Agent

agent = Agent("anthropic:claude-sonnet-4-6", tools=[send_email, post_message])
print(agent.run_sync(sys.argv[1]).output)
