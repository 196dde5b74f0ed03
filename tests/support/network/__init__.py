"""Real servers on loopback that play receivers, proxies and identity providers."""
