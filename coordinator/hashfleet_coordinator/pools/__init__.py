"""Network connections to pools and nodes, and the protocols that they speak."""
