/* Two threads take turns at MPI under a mutex, and on rank 2 the writer gets it first. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t mpi_lock = PTHREAD_MUTEX_INITIALIZER;
static MPI_Comm solver_comm, output_comm;
static int rank;

static void *write_output(void *unused)
{
    int step = 0;
    usleep(rank == 2 ? 0 : 600000);
    pthread_mutex_lock(&mpi_lock);
    MPI_Allreduce(MPI_IN_PLACE, &step, 1, MPI_INT, MPI_MAX, output_comm);
    pthread_mutex_unlock(&mpi_lock);
    return unused;
}

int main(int argc, char **argv)
{
    int provided;
    double residual = 1;
    pthread_t writer;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &solver_comm);
    MPI_Comm_dup(MPI_COMM_WORLD, &output_comm);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    pthread_create(&writer, NULL, write_output, NULL);
    usleep(300000);
    pthread_mutex_lock(&mpi_lock);
    MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_SUM, solver_comm);
    pthread_mutex_unlock(&mpi_lock);
    pthread_join(writer, NULL);
    MPI_Finalize();
}
