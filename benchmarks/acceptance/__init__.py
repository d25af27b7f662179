"""`dbx-bench --accept`: the factory's test of one scanner, which needs nothing but the scanner's own install.
`run.accept` runs the checks, and each check has a file."""
