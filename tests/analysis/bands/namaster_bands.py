"""NaMaster's band powers of the maps in a file. It runs in NaMaster's own interpreter."""

import sys

import numpy as np
import pymaster as nmt

given = np.load(sys.argv[1])
edges, mask, beam = given["edges"], given["mask"], given["beam"]
bins = nmt.NmtBin.from_edges(edges[:-1], edges[1:])


def field(maps):
    return nmt.NmtField(mask, maps, beam=beam, lmax=bins.lmax, n_iter=0)


def decoupled(first, second, is_auto):
    """`(sample, spectrum, band)`."""
    workspace = nmt.NmtWorkspace.from_fields(first[0], second[0], bins)
    coupled = [nmt.compute_coupled_cell(*pair) for pair in zip(first, second, strict=True)]
    noise = np.outer(is_auto, np.full(bins.lmax + 1, given["noise"] * mask.mean()))
    return [workspace.decouple_cell(each, cl_noise=noise) for each in coupled]


scalars, tensors = ([field(sky[rows]) for sky in given["maps"]] for rows in ([0], [1, 2]))
pairs = [(scalars, scalars, [1]), (scalars, tensors, [0, 0]), (tensors, tensors, [1, 0, 0, 1])]
np.save(sys.argv[2], np.concatenate([decoupled(*pair) for pair in pairs], axis=1))
