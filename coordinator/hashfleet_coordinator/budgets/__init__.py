"""Watt budgets: how they are shared among devices, and the controller that enforces them."""
