"""`toolq demo`: a small shop, a scripted model that knows its tools, and the performance."""
