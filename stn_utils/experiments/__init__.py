"""The book's data, tasks, networks and recipes."""
