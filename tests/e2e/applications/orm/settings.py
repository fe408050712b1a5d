"""A site that keeps its connections for ever, which is the worst case for a worker."""

import os

INSTALLED_APPS = ["django.contrib.contenttypes"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "PORT": os.environ["PGPORT"],
        "USER": "bench",
        "NAME": "postgres",
        "CONN_MAX_AGE": None,
        "OPTIONS": {"application_name": os.environ["ROUNDSMAN_PREFIX"]},
    }
}
