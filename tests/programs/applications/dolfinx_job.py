"""A Poisson problem in DOLFINx. The argument names a user's mistake, or is `healthy`."""

import os
import sys

import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from mpi4py import MPI

mistake, world = sys.argv[1], MPI.COMM_WORLD
square = mesh.create_unit_square(world, 64, 64)
space = fem.FunctionSpace(square, ("Lagrange", 1))
solution = fem.Function(space)
if mistake == "healthy":
    u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
    problem = LinearProblem((ufl.inner(ufl.grad(u), ufl.grad(v)) + u * v) * ufl.dx, v * ufl.dx)
os.write(1, b"ready\n")
while mistake == "healthy":
    problem.solve()
if mistake == "norm":
    if world.rank == 0:  # at: norm
        print("norm", solution.vector.norm())
    solution.x.scatter_forward()
if mistake == "space":
    if world.rank == 0:  # at: space
        output_space = fem.FunctionSpace(square, ("Lagrange", 1))
    world.allreduce(1)
