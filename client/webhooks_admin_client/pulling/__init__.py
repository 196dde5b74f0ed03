"""The consumer's side of a pull endpoint: `Consumer`, `AsyncConsumer`, and the `webhooks-forward` command."""
