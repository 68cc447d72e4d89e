"""Kafka as a transport, on either of two client libraries."""
