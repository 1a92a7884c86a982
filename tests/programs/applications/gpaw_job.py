"""A hydrogen molecule in GPAW. The argument names a user's mistake, or is `healthy`."""

import os
import sys

from ase.build import molecule
from gpaw import GPAW
from gpaw.mpi import world

mistake = sys.argv[1]
atoms = molecule("H2", vacuum=2.0)
loosely = {"density": 0.1, "energy": 0.1}
atoms.calc = GPAW(mode="fd", h=0.25, symmetry="off", txt="gpaw.txt", convergence=loosely)
if mistake != "energy":
    atoms.get_potential_energy()
os.write(1, b"ready\n")
while mistake == "healthy":
    atoms.rattle(0.01, seed=1)
    atoms.get_forces()
if mistake == "energy":
    if world.rank == 0:  # at: energy
        print("energy", atoms.get_potential_energy())
if mistake == "write":
    if world.rank == 0:  # at: write
        atoms.calc.write("h2.gpw", mode="all")
    atoms.get_forces()
if mistake == "density":
    if world.rank == 0:  # at: density
        print(atoms.calc.get_all_electron_density().max())
    world.barrier()
