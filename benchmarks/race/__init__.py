"""The race of this product against Svix's open-source server and Hookdeck's Outpost."""
