"""Helpers for the gauges that check the order within a step: gradients, scores and schedules."""
