"""A graph convolutional network (Kipf and Welling, 2017) that labels nodes from a few examples.

The graph has four communities, with more edges within them than between. Each node's own features
are mostly noise, so the same network without the edges does badly.
"""

import numpy as np

import backpass as bp
from backpass import losses, nn, optim

NODES, COMMUNITIES, FEATURES, LABELLED = 400, 4, 16, 40


class GraphNetwork(nn.Module):
    def __init__(self, edges):
        linked = edges + np.eye(len(edges))
        degrees = linked.sum(1)
        self.mixing = nn.Statistic(linked / np.sqrt(np.outer(degrees, degrees)))
        self.first, self.second = nn.Dense(FEATURES, 16), nn.Dense(16, COMMUNITIES)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x):
        hidden = bp.relu(self.first(self.mixing @ x))
        return self.mixing @ self.second(self.dropout(hidden))


def labelled_loss(outputs, labels):
    return losses.softmax_cross_entropy(outputs[:, :LABELLED], labels) / LABELLED


def run(seed=0):
    """The accuracy on unlabelled nodes, with the edges and without."""
    rng, labels = np.random.default_rng(seed), np.arange(NODES) % COMMUNITIES
    edges = np.triu(
        rng.random((NODES, NODES)) < np.where(labels[:, None] == labels, 0.08, 0.005), 1
    )
    x = rng.normal(0, 0.4, (COMMUNITIES, FEATURES))[labels] + rng.normal(size=(NODES, FEATURES))

    accuracies = []
    for name, links in (("with edges", edges | edges.T), ("without", np.zeros_like(edges))):
        model = GraphNetwork(links)
        trainer = bp.Trainer(model, labelled_loss, optim.Adam(0.01, l2=5e-3), seed=seed)
        trainer.train(x[None], labels[None, :LABELLED], epochs=200)  # The graph is one sample.
        accuracies.append(np.mean((model(x[None])[0].argmax(1) == labels)[LABELLED:]))
        print(f"{name}: {accuracies[-1]:.1%}")
    return accuracies


if __name__ == "__main__":
    run()
