// Rank 1 makes one reduction too many, in a handler of an exception, long before the job hangs.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <cstdio>
#include <mpi.h>
#include <stdexcept>

struct Solver {
    int rank = 0;

    template <typename Number> __attribute__((noinline)) Number global_sum(Number value) const {
        double total = value;
        MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        return total;
    }

    void check(int step) const {
        if (rank == 1 && step == 5)
            throw std::runtime_error("diverged");
    }
};

int main(int argc, char **argv) {
    Solver solver;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &solver.rank);
    std::puts("ready");
    std::fflush(stdout);
    for (int step = 0; step < 20; step++) {
        try {
            solver.check(step);
        } catch (const std::runtime_error &) {
            solver.global_sum(3.0); // at: extra
        }
        solver.global_sum(1.0);
        solver.global_sum(2);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
