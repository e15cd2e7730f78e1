"""The report's figures. Each function returns a matplotlib `Figure` and writes nothing."""
