"""What the tests and benchmarks share: small networks, and the outside judges."""
