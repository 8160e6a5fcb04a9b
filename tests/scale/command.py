"""`backpass` with small chunks, for test_mpi.py. Rank 1 can be made to die in its second round."""

import json
import os
import signal

from backpass import Trainer
from backpass.cli import main
from backpass.data.chunks import SIZES

train = Trainer.train


def train_or_die(trainer, *arguments, **options):
    if trainer.steps and trainer.ranks.rank == 1:
        trainer.ranks.gather(None)  # Rank 0 has saved its checkpoint once it gets here too.
        os.kill(os.getpid(), signal.SIGKILL)
    return train(trainer, *arguments, **options)


if __name__ == "__main__":
    vars(SIZES).update(json.loads(os.environ["SIZES"]))
    if os.environ.get("KILL_RANK_1"):
        Trainer.train = train_or_die
    main()
