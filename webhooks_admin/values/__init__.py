"""The plain values that every part of the service uses: ids, names, times, statuses and payloads."""
