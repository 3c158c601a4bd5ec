"""The command line, the HTTP API and the dashboard: thin layers over the client API."""
