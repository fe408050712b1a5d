"""The worker: a Celery app whose every task is one round of one run."""
