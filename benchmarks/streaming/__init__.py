"""The real path: each SDK streams a reply from a loopback server."""
