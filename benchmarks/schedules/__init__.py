"""Cron schedules, beside DBOS's scheduled workflows."""
