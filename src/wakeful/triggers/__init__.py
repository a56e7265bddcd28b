"""Wakes agents on clocks, webhooks, events and other agents' runs.

Whatever its source, an occurrence takes one path: `arrivals` (filter, dedupe, debounce, pause),
`probes` (the condition), then `firing` (overlap, and the session's queue).
"""
