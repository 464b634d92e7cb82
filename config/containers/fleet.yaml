# Makes compose.yaml two gateways on one PostgreSQL ledger. Both answer at the name `gateway`, and
# they share the home, so an agent trusts one CA. With POSTGRES_PASSWORD in your shell or in .env:
#   AGENT_IMAGE=your-agent docker compose -f compose.yaml -f fleet.yaml up --build
services:
  gateway:
    deploy:
      replicas: 2
    environment:
      CONTINUUM_DB: postgres://continuum@database/continuum
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    networks: [ledger]
    depends_on:
      database:
        condition: service_healthy

  database:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: continuum
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      # The ledger. Without it every effect could be performed again.
      - ledger:/var/lib/postgresql/data
    networks: [ledger]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=continuum]
      interval: 2s
      retries: 30
    restart: unless-stopped

networks:
  # The agent is not on it.
  ledger:
    internal: true

volumes:
  ledger: {}
