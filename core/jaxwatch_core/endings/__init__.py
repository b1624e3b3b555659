"""How a regression ends: fixed, capped, accepted as known, or no longer run."""
