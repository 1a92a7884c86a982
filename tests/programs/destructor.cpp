// Rank 1 drops its handle early, and the destructor is collective. `fixed` keeps it.
#include <mpi.h>

#include <cstdio>
#include <memory>

namespace mesh {
struct Halo {
    ~Halo() {
        MPI_Barrier(MPI_COMM_WORLD);  // at: destructor
    }
};
}  // namespace mesh

int main(int argc, char **argv) {
    int rank, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    std::puts("ready"), std::fflush(stdout);
    for (;;) {
        auto halo = std::make_unique<mesh::Halo>();
        if (argc < 3 && rank == 1) halo.reset();
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
}
