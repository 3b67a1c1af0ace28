"""Saves a pretrained ResNet-18 as a .keras file for `imageshards embed`, and scores the features that it gives.

    python examples/pretrained_features.py save resnet18.keras
    imageshards build --input photos --output shards --size 224 --splits train=0.8,test=0.2
    imageshards embed shards --model resnet18.keras --output features
    python examples/pretrained_features.py score features

Only `save` needs keras-hub. Give it an environment of its own: pip install tensorflow 'keras==3.15.*' keras-hub
"""

import sys

import numpy as np

PRESET = "hf://timm/resnet18.a1_in1k"
IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
RIDGE_PENALTY = 100.0


def save(path):
    """Saves a model from colour images of any size, with pixels from 0 to 255, to 512 features."""
    import keras
    import keras_hub

    backbone = keras_hub.models.Backbone.from_preset(PRESET)
    # As a plain Model, the backbone loads where keras-hub is not installed.
    layers = keras.Model(backbone.input, backbone.output)
    scaling = keras.layers.Rescaling((1 / (255 * IMAGENET_STD)).tolist(), (-IMAGENET_MEAN / IMAGENET_STD).tolist())
    images = keras.Input((None, None, 3))
    keras.Model(images, keras.layers.GlobalAveragePooling2D()(layers(scaling(images)))).save(path)


def score(folder):
    """Fits a ridge classifier to the features of `train`, and prints its accuracy on `test`."""
    from transforms.dataset import open_dataset

    data = open_dataset(folder)

    def arrays(split):
        examples = list(data.examples(split))
        return np.stack([example.image for example in examples]), np.array([example.label for example in examples])

    (train, train_labels), (test, test_labels) = arrays("train"), arrays("test")
    mean, targets = train.mean(axis=0), np.eye(len(data.classes))[train_labels]
    centred = train - mean
    weights = np.linalg.solve(centred.T @ centred + RIDGE_PENALTY * np.eye(len(mean)), centred.T @ targets)
    predicted = ((test - mean) @ weights + targets.mean(axis=0)).argmax(axis=1)
    print(f"{np.mean(predicted == test_labels):.1%} of {len(test):,} test images are classified correctly.")


if __name__ == "__main__":
    commands = {"save": save, "score": score}
    if len(sys.argv) != 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](sys.argv[2])
