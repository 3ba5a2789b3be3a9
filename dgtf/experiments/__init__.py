"""Many runs at once: sweeps, tuning, and reports on them."""
