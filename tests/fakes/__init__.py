"""Loopback stand-ins for hosted services, as strict as the real ones. `service` has the API."""
