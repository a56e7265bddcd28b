"""Sessions, the claim loop and the effect door."""
