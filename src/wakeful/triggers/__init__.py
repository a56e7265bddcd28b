"""Wakes agents on schedules."""
