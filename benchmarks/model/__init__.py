"""A stand-in model that answers at once and costs little CPU. It also plays a back-office API, at /work."""
