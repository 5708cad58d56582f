"""Real Spark on loopback, for the demo, the benchmark and the tests."""
