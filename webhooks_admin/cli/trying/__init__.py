"""The commands for trying the service out: a demo, a local receiver and a signature check."""
