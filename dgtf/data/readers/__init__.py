"""One module for each form that data comes in. Each gives an `Index`."""
