"""The kernel, posterior and LogEI, checked against reference implementations."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import ina_async as ina
from ina_async.strategies.gp import acquisition, kernel
from ina_async.strategies.gp.features import FeatureEncoder, InputNormalizer
from ina_async.strategies.gp.outcome_transform import OutcomeTransforms
from ina_async.strategies.gp.priors import DEFAULT_PRIORS
from ina_async.strategies.gp.surrogate import Surrogate

CUBE = ina.Space({name: ina.Float(0, 1) for name in "xyz"})
MIXED = ina.Space({**CUBE, "kind": ina.Choice(list("abc")), "depth": ina.Int(1, 5)})
IDENTITY = InputNormalizer(np.zeros(1), 1.0)


def sample_features(space, count, seed=0):
    points = space.snap_points(np.random.default_rng(seed).random((count, space.dimensions)))
    return FeatureEncoder(space).encode(points)


def compute_outcomes(x):
    return np.sin(4 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, -1]


def fit_surrogate(space, x, y, allow_log=True):
    surrogate = Surrogate(FeatureEncoder(space), allow_log)
    for _ in range(20):
        surrogate.fit(IDENTITY, x, y)
    return surrogate


def test_gradient_matches_finite_differences():
    x, gp_kernel = sample_features(MIXED, 25), kernel.Kernel(FeatureEncoder(MIXED), DEFAULT_PRIORS)
    transforms = OutcomeTransforms(compute_outcomes(x), False, np.zeros(len(x)), DEFAULT_PRIORS)
    y = transforms.select_targets(np.eye(len(x))).values
    prior_covariance = np.diag(gp_kernel.prior_std**2)
    prior_covariance[: MIXED.dimensions, : MIXED.dimensions] += (
        DEFAULT_PRIORS.shared_lengthscale_std**2
    )
    prior = stats.multivariate_normal(gp_kernel.prior_mean, prior_covariance)

    def compute_log_density(hyperparameters):
        gp_kernel.set_hyperparameters(hyperparameters)
        inputs = gp_kernel.transform_inputs(x)
        matrix = gp_kernel(inputs, inputs) + gp_kernel.noise_variance * np.eye(len(x))
        signal = y @ np.linalg.solve(matrix, y) / len(y)
        likelihood = stats.multivariate_normal(cov=signal * matrix).logpdf(y)
        return likelihood + prior.logpdf(hyperparameters)

    hyperparameters = gp_kernel.prior_mean + np.random.default_rng(0).normal(
        0, 0.2, len(prior_covariance)
    )
    expected = optimize.approx_fprime(hyperparameters, compute_log_density, 1e-4)
    gp_kernel.set_hyperparameters(hyperparameters)
    assert gp_kernel.compute_gradient(x, transforms) == pytest.approx(expected, rel=1e-2, abs=2e-3)


@pytest.mark.filterwarnings("ignore:divide by zero")  # `sum` starts with a zero kernel.
def test_posterior_matches_scikit_learn():
    x, test_features = sample_features(CUBE, 20), sample_features(CUBE, 5, seed=1)
    surrogate = Surrogate(FeatureEncoder(CUBE), allow_log=False)
    inverse_lengthscales, weights, noise = np.array([1, 2, 3]), {2.5: 1, 1.5: 0.5, 0.5: 0.1}, 0.02
    no_warping, no_trends, no_mixing = [0] * 3, [-99] * 2, [0] * 9
    log_weights = np.log([weights[1.5], weights[0.5]])
    surrogate.kernel.set_hyperparameters(
        np.r_[
            np.log(inverse_lengthscales),
            no_warping,
            log_weights,
            no_trends,
            np.log(noise),
            no_mixing,
        ]
    )
    posterior = surrogate.compute_posterior(IDENTITY, x, compute_outcomes(x))
    matern = sum(
        w * kernels.Matern(np.sqrt(2 * nu) / inverse_lengthscales, nu=nu)
        for nu, w in weights.items()
    )
    reference_kernel = posterior.targets.signal_variance * (
        matern + kernel.CONSTANT_VARIANCE + kernels.WhiteKernel(noise)
    )
    reference = GaussianProcessRegressor(reference_kernel, optimizer=None).fit(
        x, posterior.targets.values
    )
    np.testing.assert_allclose(
        posterior.predict(test_features), reference.predict(test_features, True), rtol=1e-5
    )
    np.testing.assert_allclose(
        posterior.predict_mean(test_features), reference.predict(test_features), rtol=1e-5
    )
    left_out = reference.fit(x[1:], posterior.targets.values[1:]).predict(x[:1])[0]
    error = posterior.targets.values[0] - left_out
    assert posterior.compute_leave_one_out_errors()[0] == pytest.approx(error, rel=1e-5)


def test_fantasy_reduces_variance_and_preserves_mean():
    x, test_features = sample_features(CUBE, 10), sample_features(CUBE, 1, seed=1)
    surrogate = Surrogate(FeatureEncoder(CUBE))
    before = surrogate.compute_posterior(IDENTITY, x, compute_outcomes(x)).predict(test_features)
    after = surrogate.compute_posterior(
        IDENTITY, x, compute_outcomes(x), pending=test_features
    ).predict(test_features)
    assert after.mean == pytest.approx(before.mean)
    assert after.std < before.std / 2


def test_expected_improvement_matches_numerical_integral():
    x, test_features = sample_features(CUBE, 6), sample_features(CUBE, 4, seed=1)
    posterior = Surrogate(FeatureEncoder(CUBE)).compute_posterior(IDENTITY, x, compute_outcomes(x))
    incumbent = posterior.best_values.min()
    expected = [
        integrate.quad(stats.norm(mean, std).cdf, -np.inf, incumbent)[0]
        for mean, std in zip(*posterior.predict(test_features), strict=True)
    ]
    actual = np.exp(
        acquisition.build_log_ei(posterior, incumbent, 1.0, 0.5, observation_noise=True)(
            test_features
        )
    )
    exploration_bonus = posterior.predict(test_features).std ** 0.5
    assert actual / exploration_bonus == pytest.approx(expected, rel=1e-4, abs=1e-8)


def test_ard_mixing_learns_diagonal_valley():
    x = sample_features(CUBE, 50)
    ard = fit_surrogate(CUBE, x, np.sin(5 * (x[:, 0] - x[:, 1]))).kernel.ard
    along, across = np.linalg.norm(ard(np.array([[1, 1, 0], [1, -1, 0]])), axis=1)
    assert along < across / 5


def test_skewed_outcomes_get_log_transform():
    x = sample_features(CUBE, 40)
    skewed = np.exp(4 * compute_outcomes(x))
    targets = fit_surrogate(CUBE, x, skewed).compute_posterior(IDENTITY, x, skewed).targets.values
    assert (
        np.corrcoef(targets, compute_outcomes(x))[0, 1]
        > 0.95
        > np.corrcoef(skewed, compute_outcomes(x))[0, 1]
    )


def test_input_warping_learns_steep_end_of_range():
    x = sample_features(CUBE, 40)
    gp_kernel = fit_surrogate(CUBE, x, np.sin(np.exp(4 * x[:, 0])), allow_log=False).kernel
    low, middle, high = gp_kernel.transform_inputs(np.outer([-0.5, 0, 0.5], [1, 0, 0])).z
    assert np.linalg.norm(high - middle) > 2 * np.linalg.norm(middle - low)
