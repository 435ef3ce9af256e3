"""Running an algorithm on a device: launch plans, the launch pipeline and the self-test."""
