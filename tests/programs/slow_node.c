/* All ranks run the same code on the same values. A slow node is simulated: on the host that the
 * argument names, each step takes four times the CPU time. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double seconds_a_step = 0.005;
static volatile double sum;

static void relax(void) {
    for (clock_t end = clock() + seconds_a_step * CLOCKS_PER_SEC; clock() < end;)
        for (int i = 1; i < 50000; i++) sum += 1.0 / i;
}

int main(int argc, char **argv) {
    char host[64];
    MPI_Init(&argc, &argv);
    gethostname(host, sizeof host);
    if (!strcmp(host, argv[1])) seconds_a_step *= 4;
    printf("ready %d\n", getpid());
    fflush(stdout);
    for (;;) {
        MPI_Request request;
        relax();
        MPI_Ibarrier(MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}
