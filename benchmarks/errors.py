class InvalidRun(Exception):
    """The work was not done as the scenario describes it, so its figures would mean nothing."""
