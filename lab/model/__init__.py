"""What the user asks for and what the machine has, as plain data: repros, options, package names and GPUs."""
