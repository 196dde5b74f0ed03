"""Stops events that should never have been published, such as those of a bad deploy.

A freeze holds the selected messages until it is lifted. A retraction cancels them for good, and can be undone. This
package is what operators call; `queue/withholding.py` is how workers obey both.
"""
