/* Ten records on four ranks: ranks 0-1 make a third collective write, and ranks 2-3 close the file. */
#include <mpi.h>
#include <pnetcdf.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, file, dimension, variable;
    double value = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    ncmpi_create(MPI_COMM_WORLD, "uneven.nc", NC_CLOBBER, MPI_INFO_NULL, &file);
    ncmpi_def_dim(file, "x", 10, &dimension);
    ncmpi_def_var(file, "temperature", NC_DOUBLE, 1, &dimension, &variable);
    ncmpi_enddef(file);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (MPI_Offset i = rank, one = 1; i < 10; i += size)
        ncmpi_put_vara_double_all(file, variable, &i, &one, &value);
    ncmpi_close(file);
    MPI_Finalize();
}
