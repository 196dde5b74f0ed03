apiVersion: v2
name: webhooks-admin
description: A self-hosted service that delivers your outgoing webhooks.
type: application
version: 0.1.0
