"""Tests of the `wakeful` command."""
