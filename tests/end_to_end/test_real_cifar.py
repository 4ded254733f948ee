import numpy as np


def test_the_real_data_has_its_published_statistics(cifar):
    assert np.bincount(cifar.train.labels).tolist() == [500] * 100
    assert np.bincount(cifar.test.labels).tolist() == [100] * 100
    assert np.bincount(cifar.taxonomy.parents).tolist() == [5] * 20
    means = cifar.train.read(np.arange(50_000)).mean((0, 1, 2))
    np.testing.assert_allclose(means, [129.3, 124.1, 112.4], atol=0.05)
