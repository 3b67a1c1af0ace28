"""Train a small classifier with the dataset's class weights.

imageshards build --input /usr/share/datasets/fashion-mnist --output fashion
python examples/train_supervised.py fashion
"""

import argparse

import keras

from transforms import tfdata
from transforms.dataset import open_dataset

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("dataset")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

data = open_dataset(args.dataset)
weights = data.stats("train")["class_weights"]
train = tfdata.load(data.folder, "train", batch_size=128, shuffle=True, seed=args.seed, normalize="standard")
test = tfdata.load(data.folder, "test", batch_size=500, normalize="standard")

model = keras.Sequential(
    [
        keras.Input(train.element_spec[0].shape[1:]),
        keras.layers.Conv2D(16, 5, strides=2, padding="same", activation="relu"),
        keras.layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dense(len(weights), activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=args.epochs, class_weight=dict(enumerate(weights)), shuffle=False, verbose=2)  # load shuffles
print(f"test accuracy: {model.evaluate(test, verbose=0)[1]:.1%}")
