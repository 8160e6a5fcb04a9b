"""From a graph to native code: target-neutral passes make a plan, and `cpu` emits and runs it."""
