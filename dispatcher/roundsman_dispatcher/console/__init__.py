"""The web console for on-call staff."""

from fastapi import FastAPI

from roundsman.store.store import Store


def mount_console(app: FastAPI, store: Store) -> None:
    """It has no pages yet."""
