import numpy as np

from retailkit.adapt.fitting import self_trained
from retailkit.adapt.settings import DiscriminantSettings
from retailkit.predict.discriminant import Discriminant


def clusters(centres, count, spread, rng):
    labels = np.repeat(np.arange(len(centres)), count)
    return (centres[labels] + rng.normal(0, spread, (len(labels), centres.shape[1]))).astype(np.float32), labels


def test_unlabelled_photos_teach_what_the_scenes_did_not_show():
    rng = np.random.default_rng(0)
    scenes = np.eye(8, 24)
    photos = scenes + rng.normal(0, 0.4, scenes.shape)
    examples, labels = clusters(scenes, 30, 0.2, rng)
    unlabelled, _ = clusters(photos, 20, 0.35, rng)
    scored, truth = clusters(photos, 50, 0.35, rng)

    def accuracy(rounds):
        fitted = self_trained(
            Discriminant.fit(examples, labels, 8, 0), examples, labels, unlabelled, DiscriminantSettings(rounds=rounds)
        )
        return (fitted.scores(scored).argmax(1) == truth).mean()

    assert accuracy(3) > accuracy(0) + 0.1


def test_with_no_unlabelled_photo_the_rounds_change_nothing():
    examples, labels = clusters(np.eye(3, 6), 10, 0.1, np.random.default_rng(0))
    without = Discriminant.fit(examples, labels, 3, 0)
    with_rounds = self_trained(without, examples, labels, examples[:0], DiscriminantSettings(rounds=3))
    assert np.array_equal(with_rounds.means, without.means)
