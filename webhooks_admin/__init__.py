"""A self-hosted service that delivers outgoing webhooks."""

import warnings

# Pyramid and deform import pkg_resources, and nobody who runs this program can act on its warning.
warnings.filterwarnings("ignore", message="pkg_resources is deprecated")
