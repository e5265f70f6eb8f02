"""Benchmarks. `make bench` runs the CPU suite; docs/performance.md describes the method."""
