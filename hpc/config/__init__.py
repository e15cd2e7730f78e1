"""What the user asked for: sweeps, site profiles and plans, and what they cost."""
