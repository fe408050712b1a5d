"""Calls to models.

`interface` has what the round sends and gets back. `providers` implements it for hosted models,
and `scripted` for scripts. To add a provider, see `adapters`.
"""
