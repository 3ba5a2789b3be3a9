"""The programs that benchmark.py times. Each has a `Contestant`, in a process of its own."""
