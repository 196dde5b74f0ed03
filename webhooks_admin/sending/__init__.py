"""Makes one attempt of a delivery: builds the request, signs it, sends it and reads the reply."""
