"""One module for each kind of task, and `dispatch`, which picks among them."""
