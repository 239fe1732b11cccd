"""Reads a Kafka topic."""
