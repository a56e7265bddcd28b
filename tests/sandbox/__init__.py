"""One contract for every back end. `make test-sandboxes` runs it on gVisor and QEMU."""
