"""The libraries' benchmarks. `clients/bench` runs them."""
