"""The other Python webhook senders. They are installed into a throwaway environment and run as programs."""
