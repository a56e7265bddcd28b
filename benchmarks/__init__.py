"""Speed and size figures. Run them with `make bench`, or `python -m benchmarks NAME`."""
