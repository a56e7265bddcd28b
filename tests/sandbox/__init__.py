"""One contract for every back end. `make test-slow` runs it on gVisor and QEMU."""
