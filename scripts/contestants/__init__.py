"""The programs that benchmark.py times. Each has a `Contestant`."""
