"""Who may connect: the CA, tokens and enrolled agents."""
