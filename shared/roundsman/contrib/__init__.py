"""Fits Roundsman to the frameworks of an existing application."""
