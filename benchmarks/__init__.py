"""Speed, memory and accuracy, measured side by side. See docs/benchmarks.md."""
