"""Talks to model providers in Wakeful's own message format."""
