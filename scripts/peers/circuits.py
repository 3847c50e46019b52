"""The two benchmark circuits as peers take them: plain rates, and forward sensitivities written by hand.

A state is flat, gene by gene and within a gene cell by cell. `joint` is [series, state, 1 + parameter]: each
value, then its derivatives by the logarithms of the parameters.
"""

import numpy as np
import pandas as pd


class FourCells:
    """Eq. 1 of Mircea et al., with the parameters a_u, a_v, a_s and a_us."""

    @staticmethod
    def rates(state, parameters):
        a_u, a_v, a_s, a_us = parameters
        u, v, s = state[:4], state[4:8], state[8:]
        signal = a_us / (1 + (sum(s) / 4) ** 2)
        return [
            *(a_u / (1 + v[i] ** 2) + signal - u[i] for i in range(4)),
            *(a_v / (1 + u[i] ** 2) - v[i] for i in range(4)),
            *(a_s * u[i] ** 2 / (1 + u[i] ** 2) - s[i] for i in range(4)),
        ]

    @staticmethod
    def joint_rates(joint, parameters):
        """For one series."""
        a_u, a_v, a_s, a_us = parameters
        joint = joint.reshape(3, 4, 5)
        u, v, s = joint
        signal = s.mean(axis=0)
        free_of_u, free_of_v = 1 / (1 + u[:, :1] ** 2), 1 / (1 + v[:, :1] ** 2)
        free_of_signal = 1 / (1 + signal[0] ** 2)
        slope_u = -2 * u[:, :1] * free_of_u**2 * u
        change = np.empty_like(joint)
        change[0] = -2 * a_u * v[:, :1] * free_of_v**2 * v - 2 * a_us * signal[0] * free_of_signal**2 * signal
        change[1], change[2] = a_v * slope_u, -a_s * slope_u
        own, made_v, made_s = a_u * free_of_v[:, 0], a_v * free_of_u[:, 0], a_s * (1 - free_of_u[:, 0])
        change[0, :, 0], change[1, :, 0], change[2, :, 0] = own + a_us * free_of_signal, made_v, made_s
        change[0, :, 1] += own
        change[1, :, 2] += made_v
        change[2, :, 3] += made_s
        change[0, :, 4] += a_us * free_of_signal
        return change - joint


class Relay:
    """A ring in which each gene is activated by the one before and inhibited by the next. Parameters: a, then d."""

    @staticmethod
    def rates(state, parameters):
        count = len(state)
        return [
            parameters[i] * state[i - 1] ** 2 / (1 + state[i - 1] ** 2) / (1 + state[(i + 1) % count] ** 2)
            + 0.3
            - parameters[count + i] * state[i]
            for i in range(count)
        ]

    @staticmethod
    def joint_rates(joint, parameters):
        a, d = parameters.reshape(2, -1)
        genes, state = np.arange(len(a)), joint[..., 0]
        before, after = genes - 1, (genes + 1) % len(a)
        free = 1 / (1 + state**2)
        on, off, slope = a * (1 - free[:, before]), free[:, after], 2 * state * free**2
        change = (a * slope[:, before] * off)[..., None] * joint[:, before] - d[:, None] * joint
        change -= (on * slope[:, after])[..., None] * joint[:, after]
        change[..., 0] = on * off + 0.3 - d * state
        change[:, genes, 1 + genes] += on * off
        change[:, genes, 1 + len(a) + genes] -= d * state
        return change

    @staticmethod
    def jacobian(state, parameters):
        a, d = np.reshape(parameters, (2, -1))
        genes, free = np.arange(len(a)), 1 / (1 + state**2)
        before, after, slope = genes - 1, (genes + 1) % len(a), 2 * state * free**2
        jacobian = np.diag(-d)
        jacobian[genes, before] += a * slope[before] * free[after]
        jacobian[genes, after] -= a * (1 - free[before]) * slope[after]
        return jacobian


CIRCUITS = {"four_cells": FourCells, "relay": Relay}


def as_array(table):
    """The times and the [series, time, state] values of a simulated table, or of its file."""
    table = table if isinstance(table, pd.DataFrame) else pd.read_csv(table)
    wide = table.pivot(index=["series", "time"], columns="cell")
    times = np.unique(table["time"])
    return times, wide.to_numpy().reshape(-1, len(times), wide.shape[1])


def start_points(count, parameters):
    """Logarithms: every parameter at 1, then points scattered as widely as bfgrn's."""
    return np.vstack([np.zeros(parameters), np.random.default_rng(0).normal(0, 1.2, (count - 1, parameters))])


def relative_error(estimate, truth):
    return np.mean(np.abs(np.asarray(estimate) / truth - 1))
