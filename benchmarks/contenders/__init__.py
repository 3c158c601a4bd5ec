"""The same conversation, written for toolq and for each peer as its own docs teach it."""
