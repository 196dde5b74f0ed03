"""The owner of a delivery's state: no other code writes `queue` or `deliveries`, or makes a job that wakes a worker.

- `rows`: deliveries and endpoints as typed rows, and the endpoint's lock, which guards its deliveries.
- `transitions`: every change of a delivery's status.
- `gate`: may this endpoint be sent to now, and if not, why and until when?
- `due`: which of an endpoint's deliveries are next. `overdue`: which endpoints have something due.
- `breaker`: opens and closes the circuit breaker. `exemptions`: what goes although the others are held.
- `lines`: the order of an ordered endpoint's deliveries.
- `backlog_changes`: cancels, hurries or lines up a whole backlog, a chunk at a time.
- `wakeups`: the tokens and jobs that bring a worker to due deliveries.
"""
