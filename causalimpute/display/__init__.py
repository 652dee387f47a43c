"""Tables and plots of values computed elsewhere."""
