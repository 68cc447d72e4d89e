"""Run the comparisons of models: `python -m benchmarks`."""

from benchmarks import compare, models, options, scale, speed

for benchmark in (speed, scale, compare, models, options):
    benchmark.main()
