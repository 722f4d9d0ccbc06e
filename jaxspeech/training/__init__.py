"""The trainer. It knows a model family only through its `Task`."""
