"""A place for a model to run commands."""


class Resources:
    pass


class Repository:
    pass


class Sandbox:
    pass
