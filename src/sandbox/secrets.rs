//! Keeps the gateway's secrets out of the environment of an agent.
