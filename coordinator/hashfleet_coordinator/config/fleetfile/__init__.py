"""The fleet file: pools, profiles, budgets and prices, as people write them and as they are stored."""
