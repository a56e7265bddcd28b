"""A self-hosted runtime for fleets of LLM agents that live for months."""
