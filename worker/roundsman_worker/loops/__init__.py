"""Hosts another framework's loop: a coroutine that is answered only from the run's log.

turns.py is its part of a round. loop.py feeds it the log, live and in a replay alike.
"""
