"""Real servers on loopback, for the demo, the sandbox and the tests."""
