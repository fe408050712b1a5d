"""Tokens for the API and the console, tenants' credentials, and the fleet's key."""
