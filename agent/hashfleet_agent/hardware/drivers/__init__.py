"""One module for each way of reaching a card. Every call may block."""
