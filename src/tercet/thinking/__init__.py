"""Models that plan a complete passage as concepts, and then decode the plan to text."""
