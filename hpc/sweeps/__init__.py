"""What the user asks for: sweep files, presets and flags, turned into manifests."""
