"""Authentication: the certificate authority, tokens and enrolled agents."""
