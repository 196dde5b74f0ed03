# These Prometheus alert rules expect a scrape job named webhooks-admin.
# Every web process reports totals for the whole installation, so the rules combine instances with max(), not sum().
groups:
  - name: webhooks-admin
    rules:
      - alert: WebhooksDown
        expr: absent(up{job="webhooks-admin"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No web process answers /metrics, so publishing is probably failing too.
          description: Run `webhooks-admin doctor`. Also check that the scrape's API key is not revoked.

      - alert: WebhooksNoWorker
        expr: max(webhooks_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is alive, so nothing is sent.
          description: Messages are still accepted, and go out once a worker is back.

      - alert: WebhooksLate
        expr: max(webhooks_oldest_due_age_seconds) > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A delivery has been due for {{ $value | humanizeDuration }}.
          description: A rate limit holds an endpoint's backlog, or the workers cannot keep up.

      - alert: WebhooksFreezeForgotten
        expr: max(webhooks_oldest_freeze_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A freeze has been in force for {{ $value | humanizeDuration }}.
          description: Its deliveries wait until somebody lifts it. `webhooks-admin freezes` says who set it, and why.

      - alert: WebhooksOwnFaults
        expr: max by (outcome) (increase(webhooks_attempts_total{outcome=~"proxy|unexpected|worker_lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Attempts ended as {{ $labels.outcome }}, which is not the receivers' doing.
          description: They are retried. The attempts and the workers' logs have the cause; for proxy, see its logs too.

      - alert: WebhooksMostAttemptsFail
        expr: |
          sum(max by (outcome) (rate(webhooks_attempts_total{outcome!="success"}[10m])))
          > 0.1 + max(rate(webhooks_attempts_total{outcome="success"}[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More attempts fail than succeed.
          description: If many endpoints fail alike, check the workers' DNS, firewall and root certificates.

      - alert: WebhooksBreakerOpen
        expr: max(webhooks_breakers_open) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The circuit breaker holds the deliveries of {{ $value }} endpoints.
          description: Each gets its backlog once a probe succeeds. If many opened together, see the console's overview.

      - alert: WebhooksEndpointDisabled
        expr: max(delta(webhooks_endpoints{state="disabled"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: An endpoint was disabled.
          description: What it misses can be redelivered once it is enabled again.
