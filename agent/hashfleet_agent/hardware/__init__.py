"""Reading and setting cards, and deciding when each may mine."""
