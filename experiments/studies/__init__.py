"""Many runs: planning, statistics and the report."""
