"""An LSTM that learns to predict the next character of Shakespeare, and then writes its own.

    BACKPASS_DATA=FOLDER python examples/character_lstm.py [--epochs 5]

The text is one long sequence, trained on by truncated backpropagation through time.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import backpass as bp
from backpass import losses, nn, optim

WINDOW, STREAMS, UNITS = 50, 32, 128


def with_next(codes, length):
    """Rows of `length` characters, and the character after each one."""
    used = (len(codes) - 1) // length * length
    return codes[:used].reshape(-1, length), codes[1 : used + 1].reshape(-1, length)


def write(model, code, count, rng):
    embed, lstm, predict = model
    state, codes = (np.zeros((1, 1, UNITS)),) * 2, []
    for _ in range(count):
        output, state = lstm(embed([[code]]), state=state, return_state=True)
        logits = predict(output).ravel()
        code = np.argmax(logits / 0.8 + rng.gumbel(size=len(logits)))  # A draw from the softmax.
        codes.append(code)
    return codes


def run(data, epochs=5):
    """Bits a character on the last tenth of the text, and a new passage."""
    text = (data / "tinyshakespeare" / "input.txt").read_text("utf-8")
    alphabet, codes = np.unique(list(text), return_inverse=True)
    windows = int(0.9 * len(codes)) // WINDOW
    training, test = np.split(codes, [windows * WINDOW + 1])

    model = nn.Sequential(
        nn.Embedding(len(alphabet), 32), nn.LSTM(32, UNITS), nn.Dense(UNITS, len(alphabet))
    )
    optimizer = optim.Adam(0.01, schedule=optim.cosine_decay(epochs * windows // STREAMS))
    loss = losses.softmax_cross_entropy
    trainer = bp.Trainer(model, loss, optimizer, batch_size=STREAMS, truncate=WINDOW)
    trainer.train(*with_next(training, windows * WINDOW), epochs=epochs)

    bits = trainer.evaluate(*with_next(test, 500)) / 500 / np.log(2)
    return bits, "".join(alphabet[write(model, 0, 400, np.random.default_rng(0))])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    if not os.environ.get("BACKPASS_DATA"):
        parser.error("set BACKPASS_DATA to a folder with tinyshakespeare/ (see docs/data-sets.md)")
    bits, passage = run(Path(os.environ["BACKPASS_DATA"]), options.epochs)
    print(f"{passage}\n\n{bits:.2f} bits a character on text that it has not seen")


if __name__ == "__main__":
    main()
