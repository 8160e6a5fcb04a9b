"""Train one 4-8-3 network on iris in two ways, to the same loss, and compare what each costs.

Cost is counted in forward passes over the data. A gradient counts as three, since the backward
pass takes about twice the arithmetic of the forward one. Seconds leave out compiling.
"""

import time

import numpy as np
from sklearn.datasets import load_iris

import backpass as bp
from backpass import losses

SHAPES = [(4, 8), (1, 8), (8, 3), (1, 3)]
ENDS = np.cumsum([0] + [rows * columns for rows, columns in SHAPES]).tolist()
GOAL, POPULATION, PARENTS, MOST_ROUNDS = 0.06, 100, 20, 5000


def loss_of_each(genomes, x, y):
    """A genome is all the weights of one network, end to end."""
    parts = zip(ENDS, ENDS[1:], SHAPES, strict=False)
    w1, b1, w2, b2 = (genomes[:, start:end].reshape(-1, *shape) for start, end, shape in parts)
    outputs = bp.tanh(x @ w1 + b1) @ w2 + b2
    return losses.softmax_cross_entropy(outputs, bp.broadcast_to(y, outputs.shape[:2])) / len(x)


def evolve(rng, x, y):
    """Keep the fittest, cross pairs of them weight by weight, and mutate the children."""
    judge, genomes = bp.jit(loss_of_each), rng.normal(0, 0.5, (POPULATION, ENDS[-1]))
    while True:
        costs = judge(genomes, x, y)
        yield costs.min(), POPULATION
        parents = genomes[costs.argsort()[:PARENTS]]
        mothers, fathers = rng.choice(parents, (2, POPULATION - PARENTS))
        children = np.where(rng.random(mothers.shape) < 0.5, mothers, fathers)
        mutations = rng.normal(0, 0.3, children.shape) * (rng.random(children.shape) < 0.1)
        genomes = np.concatenate([parents, children + mutations])


def backpropagate(rng, x, y):
    """Gradient descent with momentum."""
    slope = bp.jit(bp.value_and_grad(lambda genome, x, y: loss_of_each(genome, x, y).sum()))
    genome, velocity = rng.normal(0, 0.5, (1, ENDS[-1])), 0
    while True:
        cost, gradient = slope(genome, x, y)
        yield cost, 3
        velocity = 0.9 * velocity - 0.3 * gradient
        genome = genome + velocity


def run(seed=0):
    """For each method, the loss that it reached and the passes that it took."""
    x, y = load_iris(return_X_y=True)
    x, results = (x - x.mean(0)) / x.std(0), {}
    for method in (evolve, backpropagate):
        rounds = method(np.random.default_rng(seed), x, y)
        (cost, each), count, started = next(rounds), 1, time.perf_counter()
        while cost > GOAL and count < MOST_ROUNDS:
            (cost, _), count = next(rounds), count + 1
        taken = 1000 * (time.perf_counter() - started)
        print(f"{method.__name__}: loss {cost:.3f} after {count * each:,} passes, {taken:.1f} ms")
        results[method.__name__] = cost, count * each
    return results


if __name__ == "__main__":
    run()
