"""Creates, edits, stops, resumes, lists and imports endpoints, which are the URLs that webhooks are sent to."""
