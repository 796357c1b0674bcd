"""Tasks, tools, the sandbox, scorers and rollouts."""
