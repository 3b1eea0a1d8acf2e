"""Reads the history that the probe gives a tensor."""


def path_back(value, holds=lambda origin: True):
    """The origins for as long as `holds`, newest first. Data is followed before weights."""
    path, choices = [], [value.origin] if value.origin else []
    while choices := [origin for origin in choices if holds(origin)]:
        path.append(min(choices, key=lambda origin: origin.operation == "parameter"))
        choices = path[-1].inputs
    return path


def reaching(number):
    return lambda origin: origin.minimum is not None and origin.minimum <= number <= origin.maximum
