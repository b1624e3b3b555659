"""Does the tasks that the service hands out. `dispatch` picks the function for each kind of task."""
