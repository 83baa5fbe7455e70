"""The races. Each takes a `Bench` and yields figures."""
