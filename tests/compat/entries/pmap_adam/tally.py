import jax


@jax.tree_util.register_pytree_node_class
class Tally:
    """A tree node around a NumPy array, whose static part changes too."""

    def __init__(self, sums, steps):
        self.sums, self.steps = sums, steps

    def add(self, value):
        return Tally(self.sums + value, self.steps + 1)

    def tree_flatten(self):
        return (self.sums,), self.steps

    @classmethod
    def tree_unflatten(cls, steps, children):
        return cls(*children, steps)
