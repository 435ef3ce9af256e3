"""The asyncio edges that carry out what the core decides."""
