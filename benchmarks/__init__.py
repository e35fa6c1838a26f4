"""Scripts that measure the project's targets: `python -m benchmarks.<name>`. See docs/benchmarks.md."""
