"""Finds and proves a remedy for each culprit. It is a search of its own, which starts once the culprits are known.

Suppose that jax 0.6.0 broke `test_pad`, which calls `jax.tree_map`, and that the bad end has jax 0.7.2.

1. `remedies.py` proposes steps, best kind first. The first is a rewrite to `jax.tree.map` (`rewrites/`).
2. The step goes into a *draft*: the source and the recipe as they would be with some steps taken (`draft.py`).
3. `test_pad` runs on the draft with jax 0.6.0, and passes (`mend.py`). Had it failed in a new way, the draft would have
   got a second step. Had it failed as before, the next kind of remedy would have been tried.
4. The whole suite runs on the draft at the good end, the bad end and the project's floor. Nothing that passed there
   before fails, so the remedy is proved (`proof.py`).
5. If the bad end still fails, the ordinary search finds the next culprit, on the patched source (`next_breakage.py`).
   `find_fix.py` repeats all this, and caps what nothing else mends.

It is replayed like any search: see `jaxwatch_core.replay`. Whatever takes a `Runner` may suspend.
"""
