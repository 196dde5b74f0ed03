"""The delivery queue. No other package writes the tables `queue` and `deliveries`, or makes a job that wakes a worker.

- `rows` has deliveries and endpoints as typed rows, and the endpoint's lock, which guards its deliveries.
- `transitions` has every change of a delivery's status.
- `gate` says whether an endpoint may be sent to now, and if not, why and until when. `throttle` is its rate limit.
- `breaker` opens and closes the circuit breaker, and `bypass` finds the deliveries that go despite a hold.
- `due` finds an endpoint's next deliveries, and `overdue` finds the endpoints that have any.
- `withholding` keeps frozen and retracted deliveries from being sent.
- `ordering` keeps the deliveries of an ordered endpoint in order.
- `backlog_changes` cancels, retries or orders an endpoint's whole backlog, a chunk at a time.
- `wakeups` makes the Huey jobs that bring a worker to due deliveries.
- `backlog`, `unfinished` and `missed` count and list deliveries for pages and for redeliveries.
"""
