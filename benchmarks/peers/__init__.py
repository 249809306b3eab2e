"""The peers. Only these modules, and the plot, need the `bench` extra."""
