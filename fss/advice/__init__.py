"""What to sample next: the report's advice, and the rounds of a campaign."""
