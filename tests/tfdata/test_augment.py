"""Augmenting and mixing, by value."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tests.support import noise
from transforms import tfdata
from transforms.errors import InputError

STILL = {"rotation": 0, "shift": 0, "shear": 0, "zoom": None}
Dataset = tf.data.Dataset


def dot(row, column, channels=1):
    """11 rows of 21 columns, so the centre is (5, 10)."""
    image = np.zeros((11, 21, channels), np.uint8)
    image[row, column] = 200
    return image


def assert_uniform(values, low, high):
    assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 0.001


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("change", "start", "end"),
    [
        ({}, (2, 3), (2, 3)),
        ({"rotation": (90, 90)}, (5, 13), (2, 10)),
        ({"shear": (45, 45)}, (2, 10), (2, 13)),
        ({"zoom": (0.5, 0.5)}, (1, 16), (3, 13)),
        ({"rotation": (90, 90), "shear": (45, 45), "zoom": (0.5, 0.5)}, (1, 10), (3, 8)),
    ],
)
def test_a_known_transform_moves_a_known_pixel(change, start, end, channels):
    moved = tfdata.RandomAffine(**{**STILL, **change})(dot(*start, channels))
    np.testing.assert_allclose(moved, dot(*end, channels), atol=0.01)


def test_shift_is_a_fraction_of_each_side_and_follows_rotation():
    image = noise("shift", (20, 10))
    moved = tfdata.RandomAffine(**{**STILL, "rotation": (180, 180), "shift": (0.2, 0.2)}, fill=7)(image)
    expected = np.full(image.shape, 7)
    expected[2:, 4:] = image[::-1, ::-1][:-2, :-4]
    np.testing.assert_allclose(moved, expected, atol=0.01)


def test_rotation_is_uniform_in_degrees():
    moved = tfdata.RandomAffine(**{**STILL, "rotation": 30}, seed=0)(np.stack([dot(5, 18)] * 500)).numpy()[..., 0]
    up, right = moved.sum(2) @ (5 - np.arange(11)), moved.sum(1) @ (np.arange(21) - 10)
    assert_uniform(np.degrees(np.arctan2(up, right)), -30, 30)


def test_colour_jitter_by_value():
    image = noise("jitter")
    mean = image.mean((0, 1))
    got = tfdata.ColorJitter(flip=False, brightness=(10, 10), contrast=(1.5, 1.5))(image)
    np.testing.assert_allclose(got, np.clip((image - mean) * 1.5 + mean + 10, 0, 255), atol=0.001)


def test_colour_jitter_draws_from_its_ranges():
    images = np.tile(np.reshape([100, 140], (1, 1, 2, 1)), (2000, 1, 1, 1))
    left, right = tfdata.ColorJitter(seed=0)(images).numpy().reshape(-1, 2).T
    assert np.mean(left > right) == pytest.approx(0.5, abs=0.04)
    assert_uniform((left + right) / 2 - 120, -63, 63)
    assert_uniform(abs(left - right) / 40, 0.2, 1.8)


@pytest.mark.parametrize("kind", [tfdata.ColorJitter, tfdata.RandomAffine])
def test_a_seed_gives_one_sequence_eagerly_and_in_a_graph(kind):
    image = noise("seed")
    eager, inside = kind(seed=5), kind(seed=5)
    traced = tf.function(inside, input_signature=[tf.TensorSpec([None, None, 3], tf.uint8)])
    made_in_graph = tf.function(lambda pixels: kind(seed=5)(pixels), autograph=False)
    first, second = eager(image), eager(image)
    assert not np.allclose(first, second) and not np.allclose(first, kind(seed=6)(image))
    for function in (traced, made_in_graph):
        np.testing.assert_allclose([function(image), function(image)], [first, second], atol=0.01)
    np.testing.assert_array_equal(kind()(image, seed=(1, 2)), kind()(image, seed=(1, 2)))


def test_merge_keeps_its_ratio_and_knows_its_length():
    merged = tfdata.merge([Dataset.range(-3, 0).repeat(), Dataset.range(14)], counts=[2, 6])
    assert list(merged.as_numpy_iterator()) == [-3, -2, 0, 1, 2, 3, 4, 5, -1, -3, 6, 7, 8, 9, 10, 11, -2, -1, 12, 13]
    assert len(merged) == 20
    for lengths, counts, expected in [((4, 99), (2, 6), 16), ((0, 5), (0, 2), 5), ((3, 3), None, 6)]:
        merged = tfdata.merge([Dataset.range(length) for length in lengths], counts)
        assert len(merged) == len(list(merged)) == expected
    assert tfdata.merge([Dataset.range(1).repeat()] * 2).cardinality() == tf.data.INFINITE_CARDINALITY


def pair(count, label):
    return np.full((count, 2, 2, 1), 200 * label, np.uint8), np.tile(np.eye(2)[label], (count, 1))


@pytest.mark.parametrize("alpha", [0.5, 4])
@pytest.mark.parametrize("dominant", [False, True])
def test_mixup_weights_follow_their_distribution(alpha, dominant):
    images, labels = tfdata.mixup(pair(4000, 1), pair(4000, 0), alpha, dominant, seed=0)
    weights, beta = labels[:, 1].numpy(), stats.beta(alpha, alpha)
    assert stats.kstest(weights, (lambda x: 2 * beta.cdf(x) - 1) if dominant else beta.cdf).pvalue > 0.001
    np.testing.assert_allclose(images[:, 1, 1, 0], 200 * weights, atol=0.001)
    np.testing.assert_allclose(np.sum(labels, 1), 1, atol=1e-6)


def test_a_tiny_alpha_hardly_mixes():
    labels = tfdata.mixup(pair(2000, 1), pair(2000, 0), alpha=0.001, seed=0)[1]
    assert np.mean(labels[:, 1] > 0.99) > 0.98


def test_seeded_mixup_repeats_but_not_from_step_to_step():
    def mix():
        return tfdata.mixup(pair(4, 1), pair(4, 0), seed=1)[1]

    traced = tf.function(mix, autograph=False)
    np.testing.assert_allclose(traced(), mix(), atol=1e-6)
    assert not np.allclose(traced(), mix())


@pytest.mark.parametrize("batched", [False, True])
def test_mixup_of_datasets(batched):
    def epochs():
        sides = [Dataset.from_tensor_slices(pair(count, label)) for count, label in ((7, 1), (9, 0))]
        mixed = tfdata.mixup(*(side.batch(4) if batched else side for side in sides), alpha=4, seed=1)
        return [weight for _ in range(2) for _, labels in mixed for weight in np.ravel(labels[..., 1])]

    weights = epochs()
    assert len(set(weights)) == 14 and min(weights) >= 0.5
    assert weights == epochs()


def test_sharpen():
    np.testing.assert_allclose(tfdata.sharpen([[0.75, 0.25, 0], [0, 0, 0]], 2), [[0.9, 0.1, 0], [0, 0, 0]], atol=1e-6)
    np.testing.assert_array_equal(tfdata.sharpen([0.3, 0.4, 0.3], 1000), [0, 1, 0])


def test_guesses_are_averaged_then_sharpened_and_carry_no_gradient():
    seen, answers = [], tf.Variable([[[0.9, 0.1]], [[0.6, 0.4]]])

    def model(images):
        seen.append(images)
        return answers[len(seen) - 1]

    with tf.GradientTape() as tape:
        guess = tfdata.guess_labels(model, noise("guess")[None], tfdata.ColorJitter())
    np.testing.assert_allclose(guess, [[0.9, 0.1]], atol=1e-6)
    assert tape.gradient(guess, answers) is None
    assert not np.allclose(*seen)
    logits = tfdata.guess_labels(lambda _: np.log([[0.75, 0.25]]), seen[0], tf.image.flip_up_down, from_logits=True)
    np.testing.assert_allclose(logits, [[0.9, 0.1]], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfdata.ColorJitter(brightness=-1), "brightness must be"),
        (lambda: tfdata.ColorJitter(contrast=(2, 1)), "contrast must be"),
        (lambda: tfdata.ColorJitter()(np.zeros((4, 4))), "shape of images"),
        (lambda: tfdata.RandomAffine(shift=4), "fraction of the side"),
        (lambda: tfdata.RandomAffine(shear=90), "under 90"),
        (lambda: tfdata.RandomAffine(zoom=(0, 1)), "zoom must be"),
        (lambda: tfdata.merge([Dataset.range(1)], [1, 2]), "counts must be"),
        (lambda: tfdata.merge([Dataset.range(1), Dataset.from_tensors("a")]), "same options"),
        (lambda: tfdata.mixup(pair(2, 0), pair(2, 1), alpha=0), "alpha must be"),
        (lambda: tfdata.mixup(pair(2, 0), pair(3, 1)), "equal shapes"),
        (lambda: tfdata.mixup(pair(2, 0), (pair(2, 1)[0], [1, 1])), "one_hot=True"),
        (lambda: tfdata.sharpen([1.0], 0), "exponent must be"),
        (lambda: tfdata.guess_labels(lambda _: [[-1.0, 2.0]], pair(1, 0)[0]), "from_logits=True"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
