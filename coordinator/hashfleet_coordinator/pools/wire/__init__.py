"""What dialects share: sockets, trust, JSON and pacing."""
