"""The Celery app and pool, and all that touches Celery's or kombu's private names."""
