"""Running without keys or servers: an embedded stack, a scripted model and an API mock."""
