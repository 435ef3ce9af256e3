"""The coordinator: takes work from pools, leases it to agents and checks what comes back."""
