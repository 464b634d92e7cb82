# Makes each start of the agent's container a durable launch. Add a rule with `record = true`, then:
#   RUN_ID=invoices-dec AGENT_COMMAND='python agent.py' \
#     docker compose -f compose.yaml -f durable.yaml up
services:
  agent:
    entrypoint: [sh, /launch]
    # Compose drops the image's own command when the entrypoint changes.
    command: ${AGENT_COMMAND:?give the command that starts the agent}
    environment:
      CONTINUUM_RUN: ${RUN_ID:?name this piece of work}
      # Set this to true for an agent that resumes from a checkpoint of its own.
      CHECKPOINTED: ${CHECKPOINTED:-false}
    volumes: ["./launch:/launch:ro"]
    restart: on-failure:5
