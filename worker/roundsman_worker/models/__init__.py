"""Model providers, behind one request and one reply."""
