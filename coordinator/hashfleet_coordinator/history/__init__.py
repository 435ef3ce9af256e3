"""What the fleet did: shares, events and work, recorded and queried."""
