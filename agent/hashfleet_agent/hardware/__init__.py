"""Hardware control: reads sensors, applies settings and decides when each card may mine."""
