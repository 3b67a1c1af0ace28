"""A job that stores a Keras model's features."""

import numpy as np

from tests.support import noise, put, records
from tests.worker_cases import SMALL, upload_pets


def tiny_model(path, shape=(8, 8, 3), seed=0):
    """Saves and returns a model that gives each image an output of shape (1, 1, 5)."""
    import keras

    weights = keras.initializers.RandomNormal(seed=seed)
    convolution = keras.layers.Conv2D(5, 3, kernel_initializer=weights)
    model = keras.Sequential([keras.Input(shape), convolution, keras.layers.GlobalMaxPooling2D(keepdims=True)])
    model.save(path)
    return model


def features_of_a_model(run, gcs, command, tmp_path):
    pets, source, out = upload_pets(gcs, tmp_path), tmp_path / "source", tmp_path / "features"
    command("build", "--input", pets, "--output", source, *SMALL, "--encoding=png")
    gcs.upload(source, "source")
    model = tiny_model(tmp_path / "tiny.keras")
    gcs.put("tiny.keras", (tmp_path / "tiny.keras").read_bytes())
    run("embed", "gs://bucket/source", "--model=gs://bucket/tiny.keras", "--output=gs://bucket/out", "--normalize=unit")
    assert "is whole: 40 examples" in command("verify", "gs://bucket/out")
    assert not [name for name in gcs.objects if "_work/" in name or "_unfinished" in name]
    for name, data in gcs.files("out").items():
        put(out / name, data)
    found = records(out)
    assert [(row["key"], row["label"]) for row in found] == [(row["key"], row["label"]) for row in records(source)]
    images = np.stack([noise(row["key"][0].decode()) for row in found]) / 255
    expected = model.predict(images, verbose=0).reshape(40, 5)
    np.testing.assert_allclose([row["image"] for row in found], expected, atol=1e-5)
