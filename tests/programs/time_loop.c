/* A loop over simulated time. The argument says why the time does not advance, if it does not. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static double smooth(int cells) {
    double sum = 0;
    for (int i = 1; i <= cells; i++) sum += 1.0 / i;
    return sum;
}

static void solve(int sweeps) {
    for (int sweep = 0; sweep < sweeps; sweep++) {
        usleep(2000);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void advance(const char *fault, int rank) {
    double t = 0.25, t_end = 1e6, dt = 0, local_dt = 1e-3, norm = 0;
    int sweeps = strcmp(fault, "long_step") ? 1 : 1000000, step = 0;
    if (!strcmp(fault, "zero_step") && rank == 1) local_dt = 0;
    if (!strcmp(fault, "tiny_step") && rank == 1) local_dt = 1e-30;
    while (t < t_end) { /* at: time loop */
        norm = smooth(400000);
        solve(sweeps);
        usleep(3000);
        MPI_Allreduce(&local_dt, &dt, 1, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
        t += dt;
        step++;
    }
}

static void converge(void) {
    double residual = 0.5, tolerance = 1e-8, own = 0.5;
    while (residual > tolerance) { /* at: residual loop */
        usleep(3000);
        MPI_Barrier(MPI_COMM_WORLD);
        usleep(3000);
        MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        residual = own;
    }
}

static void serve(void) {
    int done = 0;
    while (!done) {
        usleep(3000);
        MPI_Bcast(&done, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (!strcmp(argv[1], "stuck_residual")) converge();
    if (!strcmp(argv[1], "flag")) serve();
    advance(argv[1], rank);
    MPI_Finalize();
}
