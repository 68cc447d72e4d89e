"""The running daemon: its loop, commits, health, Prometheus and HTTP."""
