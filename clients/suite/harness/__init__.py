"""What the scenarios stand on: drivers, servers, and a proxy that makes faults."""
