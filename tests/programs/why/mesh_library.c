/* A library that hangscope knows nothing of. Its entry ends in a jump to a nameless function. */
#include <mpi.h>

static __attribute__((noinline)) int count_cells(void) {
  int cells = 1;
  MPI_Allreduce(MPI_IN_PLACE, &cells, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return cells;
}

int mesh_size(void) { return count_cells(); }
