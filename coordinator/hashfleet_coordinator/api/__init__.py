"""What the coordinator serves: gRPC services and HTTP routes."""
