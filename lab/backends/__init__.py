"""Ways to start a script. Each leaves the same raw output behind."""
