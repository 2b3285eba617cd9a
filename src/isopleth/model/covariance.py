"""The covariance of departures between places: its form and its fit.

It has four parts. Two are exponential, and also fall with differences in height, exposure and coast: a local one, and a
broad one, by which a valley learns from other valleys. The regional one is smooth (Matérn 5/2), and has slopes with
height and a contrast of land and sea of its own. The widest is exponential in distance alone. The size of them all
follows the terrain. Departures are in units of the background's error.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from isopleth.data.places import ABOVE_GRID, COAST, EXPOSURE, HEIGHT, OCEAN
from isopleth.model.positive import invert_positive

# The parameters are the logarithms of these, and then a slope of the log of the size for each of `SIZED_BY`.
USUAL = {
    "local_variance": 0.15,
    "local_km": 50.0,
    "local_height_km": 0.5,
    "local_exposure_km": 1.0,
    "local_coast": 2.0,
    "broad_variance": 0.2,
    "broad_km": 400.0,
    "broad_height_km": 2.0,
    "broad_exposure_km": 1.5,
    "broad_coast": 2.0,
    "regional_variance": 0.3,
    "regional_km": 200.0,
    "lapse_per_km": 0.5,
    "rise_per_km": 0.5,
    "sea_contrast": 0.3,
    "wide_variance": 0.1,
    "wide_km": 1000.0,
    "report_error": 0.3,
}
UNLIKE_BY = {"height_km": HEIGHT, "exposure_km": EXPOSURE, "coast": COAST}
SLOPES = {"lapse_per_km": ABOVE_GRID, "rise_per_km": HEIGHT, "sea_contrast": OCEAN}
SIZED_BY = [HEIGHT, EXPOSURE, COAST, OCEAN]
USUAL_PARAMETERS = np.array([*np.log(list(USUAL.values())), *[0] * len(SIZED_BY)], np.float32)

LEAST_NOISE = 1e-4  # a variance, which keeps the systems positive in single precision
ITERATIONS = 25
FURTHEST = 6.0  # that a parameter moves from its usual value
JUDGED = 13  # the innermost members of a neighbourhood, which have others on all sides
OUTLYING = 1.5  # deviations of the values, beyond which an error counts by its size and not by its square
# The errors set the weights. Likelihoods set the variance, and would let a few close twins set the weights too.
LIKELIHOOD_WEIGHT = 0.1
DEGREES_OF_FREEDOM = 8  # of Student's t, in the likelihood of each error
JOINT_WEIGHT = 0.1  # of a whole neighbourhood's, which alone tells of the variance that all members share


def named(parameters: np.ndarray) -> dict[str, float]:
    return dict(zip(USUAL, np.exp(parameters).tolist(), strict=False))


def _decay(exponent: Tensor) -> Tensor:
    """`exp`, by way of `exp2`, which some processors do four times as quickly. It stops short of subnormal numbers."""
    return (exponent.clamp(min=-30) * math.log2(math.e)).exp2()


def covariance(parameters: Tensor, places: Tensor, others: Tensor) -> Tensor:
    """(group, place, other), between the places (group, place, column) of each group and its others."""
    value = dict(zip(USUAL, parameters.exp(), strict=False))
    # With groups along the last axis, every operation runs over long rows.
    here = places.permute(2, 1, 0).contiguous()[:, :, None]
    there = others.permute(2, 1, 0).contiguous()[:, None]

    def apart(column: int) -> Tensor:
        return here[column] - there[column]

    km = apart(0).square_().add_(apart(1).square_()).add_(apart(2).square_()).sqrt_()
    differences = {scale: apart(column).abs_() for scale, column in UNLIKE_BY.items()}

    def among_like_places(part: str) -> Tensor:
        exponent = torch.addcmul(value[f"{part}_variance"].log(), km, -1 / value[f"{part}_km"])
        for scale, difference in differences.items():
            exponent = exponent.addcmul(difference, -1 / value[f"{part}_{scale}"])
        return _decay(exponent)

    def size(columns: Tensor) -> Tensor:
        return (columns[SIZED_BY] * parameters[len(USUAL) :, None, None, None]).sum(0).clamp(-1.5, 1.5).exp()

    total = among_like_places("local") + among_like_places("broad")
    x = (km / value["regional_km"]).clamp(max=30)
    patterns = torch.ones_like(km)
    for name, column in SLOPES.items():
        patterns = patterns.addcmul(here[column] * value[name], there[column] * value[name])
    total = total.addcmul((x / 3 + 1).mul(x).add(1) * _decay(-x), patterns * value["regional_variance"])
    total = total.addcmul(_decay(km * (-1 / value["wide_km"])), value["wide_variance"])
    return (total * (size(here) * size(there))).permute(2, 0, 1)


def noise_variance(parameters: np.ndarray, relative_error: np.ndarray | float = 1.0) -> np.ndarray:
    """Of reports whose errors are so many times the usual one."""
    return np.square(np.float32(named(parameters)["report_error"]) * relative_error) + LEAST_NOISE


def fit_covariance(
    places: np.ndarray,
    values: np.ndarray,
    relative_error: np.ndarray,
    caution: float,
    start: np.ndarray = USUAL_PARAMETERS,
) -> np.ndarray:
    """The parameters with which each member of some neighbourhoods is best predicted from the others.

    `places` are (neighbourhood, member, column), innermost first. `values` (neighbourhood, member, draw) have mean
    zero, and are NaN for no member. `caution` weighs the parameters' squared distance from the usual ones.
    """
    present = torch.from_numpy(np.isfinite(values[..., 0])).float()
    if not present.any():
        return USUAL_PARAMETERS
    departures = torch.from_numpy(np.nan_to_num(values)).float()
    members = torch.from_numpy(places)
    both_present = present[:, :, None] * present[:, None]
    judged = present * (torch.arange(present.shape[1]) < JUDGED)
    judged /= judged.sum()
    outlying = OUTLYING * float(np.sqrt(np.nanmean(values**2))) + 1e-6
    usual = torch.from_numpy(USUAL_PARAMETERS)
    change = (torch.from_numpy(start) - usual).requires_grad_()
    optimiser = torch.optim.LBFGS(
        [change], max_iter=ITERATIONS, tolerance_change=3e-4, line_search_fn="strong_wolfe"
    )

    def misfit() -> Tensor:
        optimiser.zero_grad()
        parameters = usual + change.clamp(-FURTHEST, FURTHEST)
        among = covariance(parameters, members, members) * both_present
        noise = (parameters[len(USUAL) - 1].exp() * torch.from_numpy(relative_error).float()).square()
        noise = noise + LEAST_NOISE * (1 + among.diagonal(0, 1, 2).detach())
        system = among + torch.diag_embed(torch.where(present > 0, noise, 1))
        # One inverse gives every member's error from the others: (K⁻¹d)ᵢ / (K⁻¹)ᵢᵢ, of variance 1 / (K⁻¹)ᵢᵢ.
        inverse, log_determinant = invert_positive(system)
        precision = inverse.diagonal(0, 1, 2).clamp(min=1e-12)
        weights = inverse @ departures
        errors = weights / precision[..., None]
        huber = huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=outlying).mean(-1)
        surprise = weights * errors / (DEGREES_OF_FREEDOM - 2)
        left_out = (DEGREES_OF_FREEDOM + 1) * surprise.log1p().mean(-1) - precision.log()
        joint = (log_determinant.sum() + (weights * departures).mean(-1).sum()) / present.sum()
        likelihood = (left_out * judged).sum() + JOINT_WEIGHT * joint
        loss = ((huber * judged).sum() + 1e-12).log() + LIKELIHOOD_WEIGHT * likelihood
        loss = loss + caution * change.square().sum()
        loss.backward()
        return loss

    with torch.enable_grad():
        optimiser.step(misfit)
    return (usual + change.detach().nan_to_num().clamp(-FURTHEST, FURTHEST)).numpy()
