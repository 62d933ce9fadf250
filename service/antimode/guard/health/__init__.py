"""Whether the traffic lets the guard see."""
