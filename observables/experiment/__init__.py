"""What is asked for: settings, conditions and entries, with their cost and limits."""
