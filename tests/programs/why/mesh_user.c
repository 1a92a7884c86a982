#include <mpi.h>
#include <stdio.h>

int mesh_size(void);

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  puts("ready");
  fflush(stdout);
  if (rank == 1) printf("%d cells\n", mesh_size()); /* at: size */
  MPI_Finalize();
}
