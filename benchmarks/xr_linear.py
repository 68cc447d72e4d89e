"""Train PECOS XR-Linear on the matrices in a folder, and write its scores there.

PECOS needs NumPy 1, so this runs in a Python of its own, and imports nothing of the project.
It prints the CPU seconds that training took.
"""

import sys
import time
from pathlib import Path

from pecos.xmc import Indexer, LabelEmbeddingFactory
from pecos.xmc.xlinear.model import XLinearModel
from scipy.sparse import load_npz, save_npz

BEAM = 20

folder, k = Path(sys.argv[1]), int(sys.argv[2])
train, labels, test = (load_npz(folder / f"{name}.npz") for name in ("train", "labels", "test"))
start = time.process_time()
tree = Indexer.gen(LabelEmbeddingFactory.create(labels, train, method="pifa", threads=1), threads=1)
model = XLinearModel.train(train, labels, C=tree, threads=1)
print(time.process_time() - start)
save_npz(folder / "scores.npz", model.predict(test, beam_size=BEAM, only_topk=k, threads=1))
