"""The agent's gRPC connection to a coordinator."""
